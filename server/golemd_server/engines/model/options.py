"""Merges a request's options with golem.yaml's, and routes its task to a model."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from golemd import v1 as pb
from golemd_server.directory.config import GolemConfig
from golemd_server.engines.model.schema import OutputSchema, parse_schema
from golemd_server.errors import RequestError, SetupError, invalid

EFFORTS = ("low", "medium", "high", "xhigh", "max")
_EFFORT_BY_TASK = {pb.TASK_QUICK_ANSWER: "low", pb.TASK_REFACTOR: "high"}
_EFFORT_BY_OPTION = {pb.Effort.Value(f"EFFORT_{name.upper()}"): name for name in EFFORTS}
_SUMMARY_TOKENS = 8192


class Settings(msgspec.Struct, frozen=True):
    model: str
    effort: str
    thinking: bool
    max_tokens: int | None = None
    stop_sequences: Sequence[str] = ()
    temperature: float | None = None
    token_budget: int | None = None
    mode: str | None = None
    schema: OutputSchema | None = None
    user_hash: str | None = None
    cache: bool = False
    """Whether a later call is likely to begin with this one's messages."""
    tools: bool = False
    """Whether the call offers any."""


class Defaults:
    def __init__(self, config: GolemConfig, default_model: str) -> None:
        self._options = config.options
        self._model = config.model or default_model
        routes = config.models
        # A summary outlasts the turn that makes it, so no request's options apply to it.
        self.summary = Settings(
            routes.compact or self._model,
            effort="low",
            thinking=False,
            max_tokens=_SUMMARY_TOKENS,
            temperature=config.options.temperature,
        )
        self._routes = {
            pb.TASK_QUICK_ANSWER: routes.routine,
            pb.TASK_ROUTINE: routes.routine,
            pb.TASK_COMPLEX: routes.complex,
            pb.TASK_REFACTOR: routes.complex,
            pb.TASK_COMPACT: routes.compact,
        }
        self.models = tuple(dict.fromkeys(filter(None, [self._model, *self._routes.values()])))
        self._merged = lru_cache(maxsize=32)(self._merge)
        self._schema = None
        if text := config.options.output_schema_json:
            try:
                self._schema = parse_schema(text, "options.outputSchemaJson")
            except RequestError as error:
                raise SetupError(f"golem.yaml: {error}") from None

    def check(self, options: pb.Options) -> None:
        if options.model and options.model not in self.models:
            raise invalid("options.model", f"must be one of {', '.join(self.models)}")
        if "" in options.stop_sequences:
            raise invalid("options.stop_sequences", "must not hold an empty one")
        self._schema_of(options)

    def settings(
        self,
        task: pb.Task.ValueType,
        options: pb.Options,
        user: str = "",
        *,
        cache: bool = False,
        tools: bool = False,
    ) -> Settings:
        settings = self._merged(task, options.SerializeToString(), cache, tools)
        if not user:
            return settings
        user_hash = hashlib.sha256(user.encode()).hexdigest()
        return msgspec.structs.replace(settings, user_hash=user_hash)

    def _merge(self, task: pb.Task.ValueType, data: bytes, cache: bool, tools: bool) -> Settings:
        options = pb.Options.FromString(data)
        usual, given = self._options, options.HasField
        return Settings(
            model=options.model or self._routes.get(task) or self._model,
            effort=_EFFORT_BY_OPTION.get(options.effort)
            or usual.effort
            or _EFFORT_BY_TASK.get(task, "medium"),
            thinking=options.thinking if given("thinking") else usual.thinking,
            max_tokens=options.max_tokens or usual.max_tokens,
            stop_sequences=tuple(options.stop_sequences) or usual.stop_sequences,
            temperature=options.temperature if given("temperature") else usual.temperature,
            token_budget=options.token_budget or usual.token_budget,
            mode=options.mode or usual.mode,
            schema=self._schema_of(options),
            cache=cache,
            tools=tools,
        )

    def _schema_of(self, options: pb.Options) -> OutputSchema | None:
        text = options.output_schema_json
        return parse_schema(text, "options.output_schema_json") if text else self._schema
