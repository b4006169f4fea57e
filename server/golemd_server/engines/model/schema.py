"""A caller's JSON Schema for the answer. jsonschema is imported only once there is one."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from golemd import v1 as pb
from golemd_server.errors import EngineError, invalid

if TYPE_CHECKING:
    from jsonschema.protocols import Validator
    from referencing import Resource


class OutputSchema:
    def __init__(self, text: str, value: dict[str, Any], validator: "Validator") -> None:
        self.text = text
        self.value = value
        self._validator = validator

    @property
    def instruction(self) -> str:
        """For a model that cannot be held to the schema."""
        return f"Answer with nothing but JSON that matches this schema:\n{self.text}"

    def validate(self, answer: str, stop_reason: str) -> None:
        try:
            error = next(self._validator.iter_errors(msgspec.json.decode(answer)), None)
        except msgspec.DecodeError:
            raise mismatch(f"it is not JSON (stop reason: {stop_reason})") from None
        except RecursionError:
            raise mismatch("it nests too deeply, or the schema's references loop") from None
        if error:
            # The validator's own message quotes the answer, which must stay out of logs.
            raise mismatch(f"{error.json_path[:200]} fails {error.validator!r}")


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
        kind = validators.validator_for(value, Draft202012Validator)
        kind.check_schema(value)
        # An empty registry retrieves nothing, so no reference ever leaves this process.
        registry: Registry[Any] = Registry()
        root = Resource.from_contents(value, DRAFT202012)
        _resolve_references(root, registry.resolver_with_root(root))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise invalid(field, f"is not a JSON Schema object: {error}") from None
    except SchemaError as error:
        raise invalid(field, f"is wrong at {error.json_path}: {error.message[:200]}") from None
    except Unresolvable as error:
        raise invalid(field, f"refers to {error.ref[:200]!r}, which is not inside it") from None
    return OutputSchema(text, value, kind(value, registry=registry))


def _resolve_references(resource: "Resource[Any]", resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in resource.contents.keys() & {"$ref", "$dynamicRef"}:
            resolver.lookup(resource.contents[keyword])
    for inner in resource.subresources():
        _resolve_references(inner, resolver.in_subresource(inner))
