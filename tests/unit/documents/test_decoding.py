"""Bytes become text: UTF-8 always as it is, and a guess never in silence."""

import itertools
import sys

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import encoding_of, parse, text_of
from hypothesis import example, given
from hypothesis import strategies as st

CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")


def read(data):
    warnings = []
    return text_of(data, "f", warnings.append), warnings


@given(st.text(CHARACTERS, max_size=4) | st.text(CHARACTERS) | st.text(CHARACTERS, min_size=1).map(lambda t: t * 999))
@example("# coding: cp1252\nname: é\n")
@example("+/v8 is the mark of UTF-7")
@example("Ã©")
@example("\u0627\u0710")
def test_plain_utf_8_comes_out_as_it_is(text):
    assert read(text.encode()) == (text, [])


def test_very_short_utf_8_comes_out_as_it_is():
    for size in range(4):
        for text in map("".join, itertools.product("a\n\1éµ×日😀", repeat=size)):  # noqa: RUF001
            assert read(text.encode()) == (text, [])


@given(
    st.text("aZ=# é\n"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_editors_file_gives_the_clean_text(text, encoding, line_end):
    text = f"A={text}"

    assert text_of(text.replace("\n", line_end).encode(encoding), "f") == text


@given(st.text(CHARACTERS), st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]))
def test_a_byte_order_mark_leaves_nothing_to_guess(text, encoding):
    assert read(f"\ufeff{text}".encode(encoding)) == (text, [])


@given(
    st.text("ab: 1\né€ßŤЖ日", min_size=1).map("k: {}".format),
    st.sampled_from(["cp1252", "cp1250", "cp1251", "mac-roman", "shift-jis", "utf-16-le", "utf-16-be"]),
)
@example("k: Ж", "cp1251")
def test_a_wrong_guess_is_never_silent(text, encoding):
    data = text.encode(encoding, errors="ignore")
    try:
        found, warnings = read(data)
    except GpuyardError as error:
        assert "Save it as UTF-8" in str(error)
    else:
        # Bytes that happen to be valid UTF-8 are that, for every program.
        assert warnings or found == data.decode(encoding) or found.encode() == data


@given(st.binary(max_size=12) | st.builds(bytes.__add__, st.sampled_from([b"\xff\xfe", b"\xfe\xff"]), st.binary()))
def test_any_bytes_can_be_written_back(data):
    encoding = encoding_of(data)

    assert data.decode(encoding).encode(encoding) == data


@pytest.mark.parametrize(
    ("data", "text", "name"),
    [
        (b"# Ren\xe9 \x80\n", "# René €\n", "Windows-1252"),
        (b"\xef\xbb\xbf# Ren\xe9\n", "# René\n", "Windows-1252"),
        (b"# \x8d\n", "# \x8d\n", "Latin-1"),
    ],
)
def test_a_code_page_is_read_with_a_warning(data, text, name):
    found, [warning] = read(data)

    assert found == text and f"f: is not UTF-8, and was read as {name}." in warning


@pytest.mark.parametrize(("data", "words"), [(b"A=1\nBB=\0\1\2", "f:2: found a NUL"), (b"\xff\xfeA\0=", "damaged")])
def test_what_is_not_text_is_refused(data, words):
    with pytest.raises(GpuyardError, match=words):
        text_of(data, "f")


def test_without_the_library_text_is_still_parsed_and_a_file_names_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "charset_normalizer", None)

    assert parse("a: 1", "f").value == {"a": 1}
    with pytest.raises(GpuyardError, match="pip install charset-normalizer"):
        text_of(b"a: 1", "f")
