"""Numbered words, which show a loss, a repeat or a swap however an interface renders its text."""

import re


def mark(number, word="w"):
    return f"{word}{number}x "


def marks(count, word="w"):
    return [mark(number, word) for number in range(count)]


def check(shown, numbers, word="w"):
    found, wanted = list(map(int, re.findall(rf"{word}(\d+)x", shown))), list(numbers)
    assert found == wanted, f"{len(found)} marks for {len(wanted)}, ending in {shown[-300:]!r}"
