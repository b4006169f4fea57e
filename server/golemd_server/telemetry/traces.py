"""OpenTelemetry spans, named by the RPC and GenAI conventions and set up by OTEL_* variables.

A turn's spans are made from its events once it has ended. So they cost nothing while it
streams, and are whole even if it moved between replicas or its owner died.
"""

import asyncio
import os
from collections.abc import Awaitable, Mapping
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from golemd import v1 as pb
from golemd_server.assistant.runtime import Runtime
from golemd_server.engines.tools.threads import run_in_thread
from golemd_server.errors import EngineError, SetupError
from golemd_server.journal import opening
from golemd_server.telemetry.turns import EndedTurn, error_word, tokens_of

_W3C = TraceContextTextMapPropagator()
# The other codes are the caller's fault, and by convention no error of a server's span.
_SERVER_FAULTS = {"DEADLINE_EXCEEDED", "INTERNAL", "UNAVAILABLE"}
_LAST_EXPORT_SECONDS = 2
_CHILD_SPANS = 500


class Traces:
    def __init__(self, runtime: Runtime) -> None:
        for name in "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL":
            if protocol := os.environ.get(name):
                if protocol != "http/protobuf":
                    raise SetupError(f"{name} must be http/protobuf, which is usually port 4318")
                break
        ours = Resource.create({"service.name": "golemd", "service.version": version("golemd")})
        self._provider = TracerProvider(
            resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self.tracer = self._provider.get_tracer("golemd")
        self._runtime = runtime

    async def close(self) -> None:
        """A collector that is down must not hold up the exit."""
        flushing = asyncio.ensure_future(run_in_thread(self._provider.shutdown))
        await asyncio.wait([flushing], timeout=_LAST_EXPORT_SECONDS)
        flushing.cancel()

    def start_call(self, method: str, tenant: str, headers: Mapping[str, str]) -> "CallSpan":
        attributes = {"rpc.system.name": "grpc", "rpc.method": method, "golemd.tenant": tenant}
        parent = _W3C.extract(headers, Context())
        return CallSpan(self, self.tracer.start_span(method, parent, SpanKind.SERVER, attributes))

    def report_turn(self, turn: EndedTurn) -> None:
        row, config = turn.row, self._runtime.config
        parent = _W3C.extract({"traceparent": row.traceparent}, Context())
        if not trace.get_current_span(parent).get_span_context().trace_flags.sampled:
            return
        opened, entries = opening.split(turn.session_key, turn.entries)
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": config.name,
            "gen_ai.conversation.id": turn.session_key,
            **(self.describe_request(opened.request) if opened else {}),
            **_describe_answer(turn.completion),
            "golemd.tenant": turn.tenant,
            "golemd.turn.id": row.id,
            "golemd.turn.status": turn.status,
            **({"golemd.turn.reason": turn.reason} if turn.reason else {}),
        }
        span = self.tracer.start_span(
            f"invoke_agent {config.name}",
            parent,
            attributes=attributes,
            start_time=int(row.create_time * 1e9),
        )
        end_time = int(turn.end_time * 1e9)
        events = [entry for entry in entries if isinstance(entry, pb.StreamEvent)]
        self._report_steps(span, events, end_time)
        _end(span, turn.reason if turn.went_wrong else "", end_time)

    def describe_request(self, request: pb.ChatRequest | pb.CompleteRequest) -> dict[str, Any]:
        models = self._runtime.engine.models
        options = request.options
        attributes: dict[str, Any] = {"gen_ai.provider.name": self._runtime.engine_name}
        if model := options.model or (models[0] if len(models) == 1 else ""):
            attributes["gen_ai.request.model"] = model
        if options.HasField("max_tokens"):
            attributes["gen_ai.request.max_tokens"] = options.max_tokens
        if options.HasField("temperature"):
            attributes["gen_ai.request.temperature"] = options.temperature
        return attributes

    def _report_steps(self, turn: Span, events: list[pb.StreamEvent], end_time: int) -> None:
        """A span for each tool call and each named step."""
        parent = trace.set_span_in_context(turn, Context())
        running: dict[tuple[str, str], Span] = {}
        room = _CHILD_SPANS
        for event in events:
            at = event.create_time.ToNanoseconds()
            kind = event.WhichOneof("event")
            if kind == "started":
                turn.add_event("started", timestamp=at)
            elif kind == "tool_result":
                if span := running.pop(("tool", event.tool_result.tool_call_id), None):
                    _end(span, "tool_error" if event.tool_result.is_error else "", at)
            elif event.process.ended:
                if span := running.pop(("step", event.process.id), None):
                    span.end(at)
            elif kind == "tool_call" and room:
                call, room = event.tool_call, room - 1
                attributes = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": call.name,
                    "gen_ai.tool.call.id": call.id,
                }
                running["tool", call.id] = self.tracer.start_span(
                    f"execute_tool {call.name}", parent, attributes=attributes, start_time=at
                )
            elif kind == "process" and room:
                step, room = event.process, room - 1
                running["step", step.id] = self.tracer.start_span(step.name, parent, start_time=at)
        for span in running.values():
            span.end(end_time)


class CallSpan:
    def __init__(self, traces: Traces, span: Span) -> None:
        self._traces, self._span = traces, span
        self._context = trace.set_span_in_context(span, Context())
        headers: dict[str, str] = {}
        _W3C.inject(headers, self._context)
        self.traceparent = headers["traceparent"]
        """The journal keeps this with a turn, and takes the turn's trace id from it."""

    async def around_model_call(
        self, request: pb.CompleteRequest, answering: Awaitable[pb.CompleteResponse]
    ) -> pb.CompleteResponse:
        attributes = {"gen_ai.operation.name": "chat", **self._traces.describe_request(request)}
        name = f"chat {attributes.get('gen_ai.request.model', '')}".strip()
        span = self._traces.tracer.start_span(name, self._context, SpanKind.CLIENT, attributes)
        try:
            response = await answering
        except BaseException as error:
            _end(span, error_word(error.code) if isinstance(error, EngineError) else "_OTHER")
            raise
        span.set_attributes({"gen_ai.response.model": response.model, **_describe_answer(response)})
        span.end()
        return response

    def end(self, code: str) -> None:
        self._span.set_attribute("rpc.status_code", code)
        _end(self._span, code if code in _SERVER_FAULTS else "")


def _describe_answer(answer: pb.Completion | pb.CompleteResponse) -> dict[str, Any]:
    tokens = tokens_of(answer.usage)
    if "input" in tokens:  # By the conventions this count includes the cached tokens.
        tokens["input"] += tokens.get("cache_read", 0) + tokens.get("cache_write", 0)
    names = {
        "input": "gen_ai.usage.input_tokens",
        "output": "gen_ai.usage.output_tokens",
        "cache_read": "gen_ai.usage.cache_read.input_tokens",
        "cache_write": "gen_ai.usage.cache_write.input_tokens",
    }
    attributes: dict[str, Any] = {names[kind]: count for kind, count in tokens.items()}
    if answer.stop_reason:
        attributes["gen_ai.response.finish_reasons"] = [answer.stop_reason]
    return attributes


def _end(span: Span, error_type: str, time: int | None = None) -> None:
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
    span.end(time)
