"""A caller's JSON Schema for the answer. jsonschema is imported only once there is one."""

import asyncio
import math
import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from golemd import v1 as pb
from golemd_server.errors import EngineError, invalid, too_large

if TYPE_CHECKING:
    from referencing import Resource

CHECK_SECONDS = 10
# The schema itself is checked on the event loop, as a request is admitted.
SUBSCHEMAS = 1000
# A check visits at most each place of the schema for each value of the answer.
_VISITS_ON_A_THREAD = 50_000
_MAY_BE_SLOW = re.compile(rb'"(pattern|unevaluated|uniqueItems|\$dynamicRef|\$recursiveRef)')


class OutputSchema:
    def __init__(self, text: str, value: dict[str, Any], places: float) -> None:
        self.text = text
        self.value = value
        self._places = math.inf if _MAY_BE_SLOW.search(msgspec.json.encode(value)) else places

    @property
    def instruction(self) -> str:
        """Not every model can be held to a schema, and not every server shows it the schema."""
        return f"Answer with nothing but JSON that matches this schema:\n{self.text}"

    async def validate(self, answer: str, stop_reason: str) -> None:
        from golemd_server.engines.model import schema_check

        values = 1 + sum(map(answer.count, ",[{"))
        if self._places * values > _VISITS_ON_A_THREAD:
            problem = await self._check_in_child(schema_check.__file__, answer)
        else:
            problem = await asyncio.to_thread(schema_check.find_problem, self.value, answer)
        if problem:
            raise mismatch(f"{problem} (stop reason: {stop_reason})")

    async def _check_in_child(self, script: str, answer: str) -> str:
        """A pattern or nested references can take for ever, and only a process can be stopped."""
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
            return f"it could not be checked in {CHECK_SECONDS} s and the memory allowed"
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
        if _count_subschemas(value) > SUBSCHEMAS:
            raise too_large(field, SUBSCHEMAS, "subschemas")
        Draft202012Validator.check_schema({"$schema": value.get("$schema", "")})
        validators.validator_for(value, Draft202012Validator).check_schema(value)
        registry: Registry[Any] = Registry()
        root = Resource.from_contents(value, DRAFT202012)
        resolver = registry.resolver_with_root(root)
        _resolve_references(root, resolver)
        places = _count_places(root, resolver)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise invalid(field, f"is not a JSON Schema object: {error}") from None
    except SchemaError as error:
        raise invalid(field, f"is wrong at {error.json_path}: {error.message[:200]}") from None
    except Unresolvable as error:
        raise invalid(field, f"refers to {error.ref[:200]!r}, which is not inside it") from None
    return OutputSchema(text, value, places)


def _count_subschemas(value: object) -> int:
    """Of a schema that is not yet known to be one: any object or boolean may be a subschema."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, dict | bool) + sum(map(_count_subschemas, inner))


def _count_places(root: "Resource[Any]", resolver: Any) -> float:
    """Its subschemas, with every reference written out. Infinite if they are many, or loop."""
    from referencing import Resource
    from referencing.jsonschema import DRAFT202012

    places = [(root, resolver)]
    for resource, resolver in places:
        if len(places) > SUBSCHEMAS:
            return math.inf
        places += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
        if isinstance(resource.contents, dict) and "$ref" in resource.contents:
            target = resolver.lookup(resource.contents["$ref"])
            places.append((Resource.from_contents(target.contents, DRAFT202012), target.resolver))
    return len(places)


def _resolve_references(resource: "Resource[Any]", resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in resource.contents.keys() & {"$ref", "$dynamicRef"}:
            resolver.lookup(resource.contents[keyword])
    for inner in resource.subresources():
        _resolve_references(inner, resolver.in_subresource(inner))
