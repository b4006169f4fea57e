"""Attaches the telemetry that is configured, and imports no other."""

import os
from typing import TYPE_CHECKING

from golemd_server.assistant.runtime import Runtime
from golemd_server.journal.group import LockedSession
from golemd_server.telemetry.turns import EndedTurn, log_turn

if TYPE_CHECKING:
    from golemd_server.telemetry.metrics import Metrics
    from golemd_server.telemetry.traces import Traces

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


class Telemetry:
    def __init__(self, *, wants_metrics: bool) -> None:
        self.metrics: Metrics | None = None
        self.traces: Traces | None = None
        self._wants_metrics = wants_metrics

    def attach(self, runtime: Runtime) -> None:
        """Call it before recovery, so that the turns that a crash ended are reported too."""
        if self._wants_metrics:
            from golemd_server.telemetry import metrics

            self.metrics = metrics.Metrics(runtime)
        if _wants_traces():
            from golemd_server.telemetry import traces

            self.traces = traces.Traces(runtime)
        runtime.journal.observers.append(self._observe)

    async def close(self) -> None:
        if self.metrics:
            await self.metrics.close()
        if self.traces:
            await self.traces.close()

    def _observe(self, session: LockedSession) -> None:
        """A turn is reported once, by the replica that commits its end."""
        for row, entries in session.ended:
            turn = EndedTurn(session, row, entries)
            log_turn(turn)
            if self.metrics:
                self.metrics.count_turn(turn)
            if self.traces:
                self.traces.report_turn(turn)


def _wants_traces() -> bool:
    return (
        any(map(os.environ.get, _ENDPOINTS))
        and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true"
        and os.environ.get("OTEL_TRACES_EXPORTER", "").lower() != "none"
    )
