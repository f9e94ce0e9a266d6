import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.slack import (
    NOT_POSTED,
    POSTED,
    UNSURE,
    Poster,
    Thread,
    as_text,
)
from hypothesis import given
from hypothesis import strategies as st

from tests.support.slack import TOKEN, running_slack


@pytest.fixture
def slack(monkeypatch):
    with running_slack() as server:
        monkeypatch.setenv("GPUYARD_SLACK_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def test_a_user_gets_one_thread_in_which_text_stays_text(slack):
    poster = Poster(TOKEN, Thread(user="alice"), 30)

    assert [poster.post(["<!channel> & <a|b>\n"]), poster.post(["end"])] == [POSTED, POSTED]

    first, second = slack.messages
    assert first["text"] == "&lt;!channel&gt; &amp; &lt;a|b&gt;\\n"
    assert (first["channel"], first["mrkdwn"], first["link_names"], first["parse"]) == (
        "D-U2",
        "false",
        "false",
        "none",
    )
    assert "thread_ts" not in first and second["thread_ts"] == first["ts"]


def test_a_rate_limit_is_waited_out(slack):
    limits = [429]
    slack.trouble = lambda method, _: limits.pop() if method == "chat.postMessage" and limits else None

    assert Poster(TOKEN, Thread(channel="C1"), 30).post(["x"]) == POSTED

    assert len(slack.messages) == 1
    assert slack.calls[-1][1] - slack.calls[-2][1] >= 1


@pytest.mark.parametrize(("trouble", "seconds"), [(429, 0.9), ("hang", 0.1), (503, 30)])
def test_trouble_ends_in_nothing_posted(slack, trouble, seconds):
    slack.trouble = lambda *_: trouble
    poster = Poster(TOKEN, Thread(channel="C1"), seconds)

    assert poster.post(["x"]) == NOT_POSTED
    assert poster.why and len(slack.calls) <= 1


def test_a_message_whose_answer_was_lost_is_not_sent_again(slack):
    slack.trouble = lambda method, _: "lose the answer" if method == "chat.postMessage" else None

    assert Poster(TOKEN, Thread(channel="C1"), 30).post(["x"]) == UNSURE
    assert len(slack.messages) == 1


@pytest.mark.parametrize("token", ["xoxb-wrong", "xoxb-wr\nong"])
def test_a_bad_token_is_not_quoted(slack, token, caplog):
    poster = Poster(token, Thread(channel="C1"), 30)

    assert poster.post(["x"]) == NOT_POSTED
    assert poster.why and "xoxb" not in poster.why + caplog.text


def test_the_proxy_variables_are_honoured(slack, monkeypatch):
    with running_slack() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("api/"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setattr("urllib.request._opener", None)

        assert Poster(TOKEN, Thread(channel="C1"), 30).post(["x"]) == POSTED
        assert proxy.calls[-1][0] == f"{slack.url}chat.postMessage" and not slack.calls


@given(st.lists(st.text(), min_size=1, max_size=3))
def test_no_text_becomes_markup_or_a_line_of_its_own(lines):
    text = as_text(lines)

    assert not {"<", ">"} & set(text) and text.count("\n") == len(lines) - 1
