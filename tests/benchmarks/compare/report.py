"""Turns the runs' figures into medians, ratios and a table."""

import math
import statistics
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Row:
    figure: str
    title: str
    unit: str
    times: float | None = None
    """The target: how many times better than the best peer."""
    under: float | None = None
    """The target, where it is a bound on golemd alone."""
    more_is_better: bool = False

    def values(self, results):
        """Each system's figures, one for each run."""
        return {
            system: values
            for system, runs in results["runs"].items()
            if (values := [run[self.figure] for run in runs if self.figure in run])
        }

    def medians(self, results):
        return {name: statistics.median(values) for name, values in self.values(results).items()}

    def ratio(self, results):
        """How many times better golemd's median is than the best peer's, if both ran."""
        peers = self.medians(results)
        ours = peers.pop("golemd", None)
        if ours is None or not peers or not self.times:
            return None
        more, less = (
            (ours, max(peers.values())) if self.more_is_better else (min(peers.values()), ours)
        )
        return more / less if less else math.inf

    def verdict(self, results):
        ours = self.medians(results).get("golemd")
        if self.under and ours is not None:
            return "", f"under {self.under}", "met" if ours < self.under else "MISSED"
        if (ratio := self.ratio(results)) is not None:
            return f"{ratio:.1f}x", f"{self.times}x", "met" if ratio >= self.times else "MISSED"
        return "", "", ""


ROWS = (
    Row("capacity", "Live streams on one core", "streams", times=10, more_is_better=True),
    Row("paced_us", "CPU per paced token", "µs", times=5),
    Row("paced_delay_ms", "  p99 added delay", "ms", under=100),
    Row("short_ms", "CPU per short turn", "ms", times=5),
    Row("burst_us", "CPU per token in a burst", "µs", times=20),
    Row("first_ms", "First token when idle", "ms", times=1),
    Row("first_sync_ms", "  of which disk sync", "ms"),
    Row("idle_mb", "Idle memory", "MB", times=2),
    Row("start_s", "Start to serving", "s", times=4),
    Row("overload_busy", "Past saturation: core busy", "%"),
    Row("overload_delay_ms", "  p99 added delay", "ms"),
    Row("overload_failed", "  refused or failed", "turns"),
    Row("health_ms", "  slowest health check", "ms", under=250),
    Row("cancel_ms", "  slowest Cancel", "ms", under=250),
)


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def cell(values):
    spread = f" ({number(min(values))}-{number(max(values))})" if len(values) > 1 else ""
    return number(statistics.median(values)) + spread


def print_report(results):
    systems = list(results["runs"])
    table = Table("", *systems, "ratio", "target", "", box=box.SIMPLE_HEAD)
    for row in ROWS:
        if values := row.values(results):
            cells = (cell(values[system]) if system in values else "" for system in systems)
            table.add_row(f"{row.title}, {row.unit}", *cells, *row.verdict(results))
    console = Console(width=200, markup=False, highlight=False)
    console.print(table)
    console.print("Median (least-most). The ratio is how many times golemd beats the best peer.")
    for line in (results["setup"], *results["doubts"]):
        console.print(line)
