import io
import re

import pytest
from rich.console import Console

from golemd_server.cli import markdown
from golemd_server.cli.markdown import OPEN_CHARACTERS, MarkdownStream

REPLY = """\
# Title

Some **bold** text
on two lines, with List<String>.

1. one
2. two

```python
a = 1

b = 2
```

| a | b |
|---|---|
| 1 | 2 |

See [this](http://127.0.0.1/x).

[1]: http://127.0.0.1/y
"""
LONG = {
    "code": "```python\n" + "".join(f"w{n} = '**'\n" for n in range(900)) + "```",
    "list": "".join(f"- item w{n}\n" for n in range(900)),
    "table": "| a | b |\n|---|---|\n" + "".join(f"| w{n} | cell |\n" for n in range(900)),
    "line": "".join(f"the word w{n} " for n in range(900)),
    "paragraphs": "".join(f"word w{n}\n\n" for n in range(900)),
}


def shown(text, piece):
    """The lines that stay on the screen when a frame is drawn after every piece."""
    console = Console(file=io.StringIO(), width=80, force_terminal=False)
    stream = MarkdownStream(console)
    for start in range(0, len(text), piece):
        stream.write(text[start : start + piece])
        stream.draw()
    stream.end()
    return [line.rstrip() for line in console.file.getvalue().splitlines()]


async def test_markdown_is_rendered_and_nothing_is_dropped():
    lines = shown(REPLY, len(REPLY))
    assert lines[2:4] == ["Some bold text", "on two lines, with List<String>."]
    assert "\na = 1\n\nb = 2\n" in "\n".join(lines)
    assert lines[-3:] == ["See this (http://127.0.0.1/x).", "", "[1]: http://127.0.0.1/y"]


@pytest.mark.parametrize("piece", [1, 7])
async def test_where_the_text_is_split_makes_no_difference(piece):
    assert shown(REPLY, piece) == shown(REPLY, len(REPLY))


@pytest.mark.parametrize("kind", LONG)
async def test_a_long_reply_is_shown_whole_but_never_rendered_whole(kind, monkeypatch):
    sizes = []
    parse = markdown._PARSER.parse
    monkeypatch.setattr(
        markdown._PARSER, "parse", lambda text: sizes.append(len(text)) or parse(text)
    )
    screen = "\n".join(shown(LONG[kind], 1500))
    assert re.findall(r"\bw\d+", screen) == [f"w{n}" for n in range(900)]
    assert screen.count("**") == LONG[kind].count("**")
    assert "|" not in screen
    assert max(sizes) <= OPEN_CHARACTERS + 1500


async def test_control_sequences_are_spelt_out():
    (line,) = shown("a\x1b]0;title\x07 \x9b2J \u202eb &#27;&#155;", 3)
    assert line.startswith(r"a\x1b]0;title\x07 \x9b2J \u202eb")
    assert line.isprintable()
