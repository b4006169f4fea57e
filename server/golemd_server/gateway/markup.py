"""Turns Markdown into a chat app's own markup.

All text is escaped, and a link must be to the web or to an email address. So the only markup
in the result is what is written here, and none of that notifies anyone.
"""

import asyncio
import html
import re
from abc import ABC, abstractmethod
from contextlib import suppress

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

# The time that a run of brackets takes grows with the nesting that is allowed.
_NESTING = 32
_PARSER = MarkdownIt("js-default", {"maxNesting": _NESTING})
_TABLE_CELLS = 5000
_SAFE_LINK = re.compile(r"(?i)(https?://|mailto:)[^\s<>|\"]+")
_EVERYONE = re.compile(r"(?i)(?<![a-z0-9])@(?=(all|channel|everyone|group|here)\b)")


class Markup(ABC):
    styles: dict[str, str]
    """A format string for each of "strong", "em" and "s"."""

    @abstractmethod
    def code(self, text: str) -> str: ...

    @abstractmethod
    def code_block(self, text: str, language: str) -> str: ...

    @abstractmethod
    def link(self, url: str, label: str) -> str: ...

    @abstractmethod
    def quote(self, markup: str) -> str: ...

    def escape(self, text: str) -> str:
        return html.escape(text, quote=False)

    def plain(self, text: str) -> str:
        # The word joiner cannot be seen, and no app or bot reads "@here" through it.
        return _EVERYONE.sub("@\u2060", self.escape(text))

    def render(self, markdown: str) -> str:
        """Markdown that cannot be shown whole, or only at great cost, is sent as it is written."""
        if _most_cells(markdown) > _TABLE_CELLS:
            return self.plain(markdown)
        with suppress(RecursionError):
            tokens = _PARSER.parse(markdown)
            # The parser drops what is nested more deeply.
            if all(token.level < _NESTING - 1 for token in tokens):
                tree = SyntaxTreeNode(tokens)
                if any(node.content.strip() for node in tree.walk(include_self=False)):
                    return self._blocks(tree, "\n\n")
        return self.plain(markdown)

    async def rendered(self, markdown: str) -> str:
        """`render`, beside the event loop."""
        return await asyncio.to_thread(self.render, markdown)

    def _blocks(self, parent: SyntaxTreeNode, gap: str) -> str:
        return gap.join(map(self._block, parent.children))

    def _block(self, node: SyntaxTreeNode) -> str:
        match node.type:
            case "fence" | "code_block":
                language = re.match(r"[\w+#-]*", node.info.strip(), re.ASCII)
                return self.code_block(
                    node.content.removesuffix("\n"), language[0] if language else ""
                )
            case "heading":
                return self.styles["strong"].format(self._inline(node, frozenset({"strong"})))
            case "bullet_list" | "ordered_list":
                return "\n".join(map(self._item, node.children))
            case "blockquote":
                inner = self._blocks(node, "\n\n")
                return inner if _depth(node, "blockquote") else self.quote(inner)
            case "table":
                return self.code_block(_aligned(node), "")
            case "hr":
                return "———"
        return self._inline(node, frozenset())

    def _item(self, item: SyntaxTreeNode) -> str:
        # Lists are numbered as they are written, since a piece may begin in the middle of one.
        bullet = f"{item.info}." if item.info else "•"
        return f"{'    ' * _depth(item, 'list_item')}{bullet} " + self._blocks(item, "\n")

    def _inline(self, node: SyntaxTreeNode, within: frozenset[str]) -> str:
        if node.type in ("softbreak", "hardbreak"):
            return "\n"
        if node.type == "code_inline":
            return self.code(node.content)
        if node.type in ("link", "image"):
            url = str(node.attrs.get("href") or node.attrs.get("src") or "")
            label = _text(node).replace("\n", " ") or url
            return self.link(url, label) if _SAFE_LINK.fullmatch(url) else self.plain(label)
        if not node.children:
            return self.plain(node.content)
        inner = "".join(self._inline(child, within | {node.type}) for child in node.children)
        return inner if node.type in within else self.styles.get(node.type, "{}").format(inner)


class SlackMarkup(Markup):
    """Slack's mrkdwn."""

    styles = {"strong": "*{}*", "em": "_{}_", "s": "~{}~"}  # noqa: RUF012

    def code(self, text: str) -> str:
        return self.plain(text) if "`" in text else f"`{self.escape(text)}`"

    def code_block(self, text: str, language: str) -> str:
        # mrkdwn has no escape for the marks that would end the block.
        return "```\n" + re.sub("`(?=``)", "`\u200b", self.escape(text)) + "\n```"

    def link(self, url: str, label: str) -> str:
        return f"<{self.escape(url)}|{self.plain(label)}>"

    def quote(self, markup: str) -> str:
        return markup if "```" in markup else "> " + markup.replace("\n", "\n> ")


class TelegramMarkup(Markup):
    """The HTML that Telegram's Bot API takes."""

    styles = {"strong": "<b>{}</b>", "em": "<i>{}</i>", "s": "<s>{}</s>"}  # noqa: RUF012

    def code(self, text: str) -> str:
        return f"<code>{self.escape(text)}</code>"

    def code_block(self, text: str, language: str) -> str:
        if language:
            return f'<pre><code class="language-{language}">{self.escape(text)}</code></pre>'
        return f"<pre>{self.escape(text)}</pre>"

    def link(self, url: str, label: str) -> str:
        return f'<a href="{self.escape(url)}">{self.plain(label)}</a>'

    def quote(self, markup: str) -> str:
        return f"<blockquote>{markup}</blockquote>"

    def visible(self, markup: str) -> str:
        return html.unescape(re.sub(r"<[^>]*>", "", markup))


def _most_cells(markdown: str) -> int:
    """A bound on the tables' size, which their text does not give: short rows are filled up."""
    blocks = (re.split("[\r\n]", block) for block in markdown.split("\n\n"))
    return sum(len(lines) * max(line.count("|") for line in lines) for lines in blocks)


def _depth(node: SyntaxTreeNode, kind: str) -> int:
    """How many nodes of this kind it is in."""
    parent = node.parent
    return 0 if parent is None else (parent.type == kind) + _depth(parent, kind)


def _text(node: SyntaxTreeNode) -> str:
    if node.type in ("softbreak", "hardbreak"):
        return "\n"
    return "".join(map(_text, node.children)) if node.children else node.content


def _aligned(table: SyntaxTreeNode) -> str:
    """Neither app has tables, so one becomes columns of fixed-width text."""

    def cell(node: SyntaxTreeNode) -> str:
        urls = [f" ({link.attrs['href']})" for link in node.walk() if link.type == "link"]
        return _text(node) + "".join(urls)

    rows = [list(map(cell, row.children)) for part in table.children for row in part.children]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
