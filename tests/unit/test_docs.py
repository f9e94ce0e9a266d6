"""Every link in the Markdown files, and every mention of a docs page in the source, leads somewhere."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
NOT_SOURCE = {"__pycache__", "build", "dist", "shared"}

CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
CODE_SPAN = re.compile(r"`[^`]*`")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)\)")
# Not after a slash or a letter, where it would be part of a URL or of another project's path.
MENTION = re.compile(r"(?<![\w/.-])docs/[\w/-]+\.(?:md|png|svg)(?:#[\w-]+)?")


@cache
def project_files():
    found = []
    for folder, folders, names in os.walk(ROOT):
        folders[:] = [name for name in folders if name == ".ci" or not (name.startswith(".") or name in NOT_SOURCE)]
        found += [Path(folder, name) for name in names]
    return [path for path in found if path.is_file()]


@cache
def anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    headings = HEADING.findall(CODE_BLOCK.sub("", page.read_text()))
    slugs = Counter(re.sub(r"[^\w -]", "", LINK.sub("", each).lower()).replace(" ", "-") for each in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in slugs.items() for repeat in range(count)}


def links(page):
    """Return the page's links, without those to other sites."""
    prose = CODE_SPAN.sub("", CODE_BLOCK.sub("", page.read_text()))
    return [link for link in LINK.findall(prose) if not re.match(r"\w+:", link)]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if anchor and target.suffix == ".md":
        return target.is_file() and anchor in anchors(target)
    return target.exists()


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [path for path in project_files() if path.suffix == ".md"]
    broken = [
        f"{page.relative_to(ROOT)}: {link}" for page in pages for link in links(page) if not leads_somewhere(page, link)
    ]

    assert DOCS / "README.md" in pages
    assert not broken, "\n".join(broken)


def test_every_page_that_the_source_mentions_exists():
    broken = [
        f"{path.relative_to(ROOT)}: {mention}"
        for path in project_files()
        for mention in MENTION.findall(path.read_text(errors="replace"))
        if not leads_somewhere(ROOT / "README.md", mention)
    ]

    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {DOCS / link.partition("#")[0] for link in links(index)}

    assert set(DOCS.rglob("*.md")) - listed - {index} == set()


@pytest.mark.parametrize(
    ("link", "sound"),
    [
        ("#the---host-flag", True),
        ("page.md#limits-1", True),
        ("#limits-2", False),
        ("#a-comment", False),
        ("missing.md", False),
        ("missing.md#limits", False),
    ],
)
def test_a_broken_link_is_told_from_a_sound_one(tmp_path, link, sound):
    page = tmp_path / "page.md"
    page.write_text(f"# The `--host` flag\n## Limits\n## Limits\n```sh\n# a comment\n```\n[`text`]({link})\n")

    assert [leads_somewhere(page, each) for each in links(page)] == [sound]
