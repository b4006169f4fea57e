"""Session keys, mentions, splitting and markup."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from golemd_server import ChannelMessage, build_session_key, strip_mention
from golemd_server.gateway.markup import SlackMarkup, TelegramMarkup
from golemd_server.gateway.splitting import split
from tests.gateway.fake_telegram import shown, units

BITS = [
    *("**", "*", "_", "~~", "`", "```", "\n", "\n\n", "\n> ", "\n- ", "\n# ", " ", "a", "😀", "|"),
    *("[", "](", ")", "<", ">", "&", "&lt;", "&#60;", "\\", "!", "https://example.com", '"'),
    *("<!channel>", "<!subteam^S1>", "[x](!here)", "[x](@U1)", "[x](tg://user?id=1)", "<b>"),
]
markdown = st.lists(st.sampled_from(BITS), max_size=40).map("".join)


def code_of(text):
    tokens = MarkdownIt().parse(text)
    return [
        (token.info, line)
        for token in tokens
        if token.type == "fence"
        for line in token.content.splitlines()
    ]


def test_no_two_places_share_a_session_key():
    parts = ["", "a", ":", "a:", "%3A", "dm", "\ud800", "x" * 600, "x" * 601]
    keys = [
        build_session_key(
            ChannelMessage(
                channel_type=channel,
                account_id=account,
                chat_type=kind,
                chat_id=chat,
                sender_id=who,
                thread_id=who,
            )
        )
        for channel in parts
        for account in parts
        for kind in ("dm", "group")
        for chat in parts
        for who in parts
    ]
    assert len(set(keys)) == len(keys)
    assert max(len(key.encode()) for key in keys) <= 512


@pytest.mark.parametrize(
    ("text", "stripped"),
    [
        ("@bot hello", "hello"),
        ("@my-bot: hello @ann.", "hello ."),
        ("<@U1> a <@U2|ann> b", "a b"),
        ('<at user_id="1">Bot</at> hi', "hi"),
        ("你好@助手 在吗", "你好在吗"),
        ("@bot line\n    indented", "line\n    indented"),
    ],
)
def test_mentions_are_stripped(text, stripped):
    assert strip_mention(text) == stripped


@pytest.mark.parametrize(
    "text",
    [
        "mail ann@example.com, josé@example.com or 张三@example.com",
        "use `@cache` or ``a ` @b``",
        "```\n@decorator\ndef f(): ...\n```",
        "~~~\n@decorator\n~~~",
        "```\n@never_closed",
        "npm i @types/node react@latest",
        "https://example.com/?who=@ann",
        "3 @ 5",
    ],
)
def test_addresses_and_code_are_left_alone(text):
    assert strip_mention(text) == text


def test_given_names_only_those_are_stripped():
    assert strip_mention("@C++ @c++x @ann <@U1> <@U12>", "c++", "U1") == "@c++x @ann <@U12>"


def test_a_cut_falls_between_paragraphs_and_before_a_late_code_block():
    assert list(split("one two three\n\nfour five", 20, len)) == ["one two three", "four five"]
    assert list(split("x" * 20 + "\n```\na\nb\nc\nd\n```", 30, len))[1] == "```\na\nb\nc\nd\n```"


@pytest.mark.parametrize(
    ("first", "margin"), [("", ""), ("1. a\n   - b\n\n     ", "     "), ("- ", "  "), ("> ", "> ")]
)
@pytest.mark.parametrize("marks", ["````", "~~~"])
@pytest.mark.parametrize("limit", [61, 64, 100])
def test_a_code_block_that_is_cut_stays_code(first, margin, marks, limit):
    lines = [line for number in range(20) for line in (f"  line {number}", "```", "")]
    text = (
        f"{first}{marks}py\n" + "".join(f"{margin}{line}\n" for line in [*lines, marks]) + "\nEnd"
    )
    pieces = list(split(text, limit, len))
    assert max(map(len, pieces)) <= limit
    assert [line for piece in pieces for line in code_of(piece)] == [("py", line) for line in lines]
    assert pieces[-1].endswith("End")


def test_an_emoji_is_never_cut():
    family = "👩🏽\u200d👩\u200d👧"
    pieces = list(split(family * 100, 64, units))
    assert "".join(pieces) == family * 100
    assert all(units(piece) <= 64 and not piece.replace(family, "") for piece in pieces)


@given(markdown, st.integers(20, 60))
def test_any_text_is_split_to_fit_and_loses_no_letter(text, limit):
    pieces = list(split(text, limit, units))
    assert all(piece.strip() and units(piece) <= limit for piece in pieces)
    rest = iter("".join(pieces))
    assert all(letter in rest for letter in text if letter.isalpha() or letter == "😀")


@given(markdown)
def test_slack_is_given_no_brackets_but_web_links(text):
    rendered = SlackMarkup().render(text)
    assert not re.search(r"<(?!https://|mailto:)", rendered)
    assert bool(rendered.strip()) == bool(text.strip())


@given(markdown)
def test_telegram_is_given_only_html_that_it_takes(text):
    rendered = TelegramMarkup().render(text)
    assert 'href="tg' not in rendered
    assert bool(shown(rendered).strip()) == bool(text.strip())


def test_markdown_becomes_each_apps_markup():
    text = (
        "# A **title**\n*it* ~~no~~ `a<b` ![pic](https://example.com/a?b&c) @here\n\n"
        "3. three\n   - inner\n4. four\n\n> said\n> > twice\n\n| a | bb |\n|-|-|\n| ccc | d |"
    )
    middle = "@\u2060here\n\n3. three\n    • inner\n4. four\n\n"
    assert SlackMarkup().render(text) == (
        f"*A title*\n\n_it_ ~no~ `a&lt;b` <https://example.com/a?b&amp;c|pic> {middle}"
        "> said\n> \n> twice\n\n```\na   | bb\nccc | d\n```"
    )
    assert TelegramMarkup().render(text) == (
        "<b>A title</b>\n\n<i>it</i> <s>no</s> <code>a&lt;b</code> "
        f'<a href="https://example.com/a?b&amp;c">pic</a> {middle}'
        "<blockquote>said\n\ntwice</blockquote>\n\n<pre>a   | bb\nccc | d</pre>"
    )


def test_markdown_that_nests_without_end_is_sent_as_text():
    text = "*" * 1900 + "a" + "*" * 1900
    assert TelegramMarkup().render(text) == text


def test_text_that_is_nested_too_deeply_to_parse_is_not_dropped():
    assert "the end" in SlackMarkup().render("start\n\n" + "- " * 20 + "the end")


def test_a_table_of_far_more_cells_than_characters_is_sent_as_text():
    text = "|a" * 500 + "\n" + "|-" * 500 + "\na" * 900
    assert len(SlackMarkup().render(text)) == len(text)


def test_a_piece_that_stays_just_too_long_is_measured_only_a_few_times():
    measured = []

    def length(piece):
        measured.append(piece)
        return 4001 if len(piece) > 800 else len(piece)

    assert len(next(split("a " * 4000, 4000, length))) <= 800
    assert len(measured) < 20
