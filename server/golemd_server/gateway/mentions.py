"""Finds @mentions in a person's text, leaving code, email addresses and URLs alone."""

import re

_BLOCK = r"(?P<marks>`{3,}+|(?m:^)~{3,}+)[\s\S]*?(?:(?P=marks)|\Z)"
_KEPT = _BLOCK + r"|``[^\n]{1,4000}?``|`[^`\n]+`|\b[a-z]{2,10}://[^\s<>]+"
# Chinese and Japanese put no space before a mention, so only an address's letters rule one out.
_BEFORE = r"(?<![A-Za-z0-9\u00c0-\u052f_.+%/@-])"
_AFTER = r"(?![A-Za-z0-9_/@]|[.-][A-Za-z0-9])"


def strip_mention(text: str, *names: str) -> str:
    """The text without its mentions of these names or ids, or with none given, of anyone.

    >>> strip_mention("@bot write to a@example.com about `@cache`")
    'write to a@example.com about `@cache`'
    """
    return _pattern(names).sub(lambda found: found["kept"] or "", text).strip()


def has_mention(text: str, *names: str) -> bool:
    return any(not found["kept"] for found in _pattern(names).finditer(text))


def _pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    named = "|".join(map(re.escape, names))
    anyone = r"\w++(?:-\w++)*+"
    forms = (
        rf"<@(?:{named or anyone})(?:\|[^<>]*)?>",
        rf"<at\b[^<>]*>(?:{named or '[^<>]*'})</at>",
        rf"{_BEFORE}@(?:{named or anyone}){_AFTER}",
    )
    # One that opens the text takes its comma or colon with it.
    mention = "|".join(forms)
    return re.compile(rf"(?P<kept>{_KEPT})|\A\s*+(?:{mention})[,:]?|(?:{mention}) ?", re.IGNORECASE)
