"""Draws a comparison: `python -m tests.benchmarks.compare.chart RESULTS.json CHART.svg`."""

import json
import sys
from pathlib import Path

from tests.benchmarks.compare.report import ROWS, number

PANEL_WIDTH = 420
NAME_WIDTH = 76
BAR_WIDTH = 230
LINE = 21
MARGIN = 20
OURS, THEIRS, INK, FAINT = "#0969da", "#afb8c1", "#1f2328", "#59636e"


def text(x, y, words, color=INK, weight="normal"):
    return f'<text x="{x:.0f}" y="{y}" fill="{color}" font-weight="{weight}">{words}</text>'


def panel(row, results):
    """One bar for each system, on a linear scale from zero."""
    medians, ratio = row.medians(results), row.ratio(results)
    standing = f"{ratio:.1f}× better" if ratio >= 1 else f"{1 / ratio:.1f}× worse"
    direction = "More" if row.more_is_better else "Less"
    yield text(0, 14, row.title, weight="bold")
    yield text(0, 32, f"{direction} is better. golemd is {standing} than the best peer.", FAINT)
    for line, (system, value) in enumerate(medians.items()):
        y = 42 + line * LINE
        width = max(value / max(medians.values()) * BAR_WIDTH, 1)
        color, weight = (OURS, "bold") if system == "golemd" else (THEIRS, "normal")
        yield text(0, y + 12, system, weight=weight)
        yield f'<rect x="{NAME_WIDTH}" y="{y}" width="{width:.1f}" height="15" fill="{color}"/>'
        yield text(NAME_WIDTH + width + 6, y + 12, f"{number(value)} {row.unit}", weight=weight)


def draw(results):
    """An SVG with a panel for each row on which golemd has a peer."""
    rows = [row for row in ROWS if row.ratio(results)]
    panel_height = 62 + LINE * len(results["runs"])
    width, height = 2 * PANEL_WIDTH + MARGIN, -(-len(rows) // 2) * panel_height + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" '
        'font-size="13" role="img">',
        "<title>golemd and its peers: the median of each workload</title>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for place, row in enumerate(rows):
        x, y = MARGIN + place % 2 * PANEL_WIDTH, MARGIN + place // 2 * panel_height
        lines += [f'<g transform="translate({x} {y})">', *panel(row, results), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.write_text(draw(json.loads(source.read_text())), encoding="utf-8")
