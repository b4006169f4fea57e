"""A caller's JSON Schema for the answer. jsonschema is imported only once there is one."""

import asyncio
import os
import sys
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from golemd import v1 as pb
from golemd_server.errors import EngineError, invalid

if TYPE_CHECKING:
    from referencing import Resource

CHECK_SECONDS = 10


class OutputSchema:
    def __init__(self, text: str, value: dict[str, Any]) -> None:
        self.text = text
        self.value = value
        self._has_patterns = b'"pattern' in msgspec.json.encode(value)

    @property
    def instruction(self) -> str:
        """Not every model can be held to a schema, and not every server shows it the schema."""
        return f"Answer with nothing but JSON that matches this schema:\n{self.text}"

    async def validate(self, answer: str, stop_reason: str) -> None:
        from golemd_server.engines.model import schema_check

        if self._has_patterns:
            problem = await self._check_in_child(schema_check.__file__, answer)
        else:
            problem = await asyncio.to_thread(schema_check.find_problem, self.value, answer)
        if problem:
            raise mismatch(f"{problem} (stop reason: {stop_reason})")

    async def _check_in_child(self, script: str, answer: str) -> str:
        """A regular expression can run for ever, and holds every thread of its process."""
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", script, str(CHECK_SECONDS)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env={"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        try:
            problem, _ = await child.communicate(msgspec.json.encode([self.value, answer]))
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                child.kill()
            await child.communicate()
            raise
        if child.returncode:
            return f"it could not be checked against the schema's patterns in {CHECK_SECONDS} s"
        return problem.decode()


def mismatch(problem: str) -> EngineError:
    message = f"the answer does not match the output schema: {problem}"
    return EngineError(pb.ERROR_CODE_SCHEMA_MISMATCH, message, retryable=True)


@lru_cache(maxsize=32)
def parse_schema(text: str, field: str) -> OutputSchema:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        value = msgspec.json.decode(text, type=dict[str, Any])
        Draft202012Validator.check_schema({"$schema": value.get("$schema", "")})
        validators.validator_for(value, Draft202012Validator).check_schema(value)
        registry: Registry[Any] = Registry()
        root = Resource.from_contents(value, DRAFT202012)
        _resolve_references(root, registry.resolver_with_root(root))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise invalid(field, f"is not a JSON Schema object: {error}") from None
    except SchemaError as error:
        raise invalid(field, f"is wrong at {error.json_path}: {error.message[:200]}") from None
    except Unresolvable as error:
        raise invalid(field, f"refers to {error.ref[:200]!r}, which is not inside it") from None
    return OutputSchema(text, value)


def _resolve_references(resource: "Resource[Any]", resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in resource.contents.keys() & {"$ref", "$dynamicRef"}:
            resolver.lookup(resource.contents[keyword])
    for inner in resource.subresources():
        _resolve_references(inner, resolver.in_subresource(inner))
