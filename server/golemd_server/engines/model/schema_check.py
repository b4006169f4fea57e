"""Checks an answer against a schema. It also runs as a script, so it imports none of golemd."""

import resource
import signal
import sys
from contextlib import suppress
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

_MEMORY_BYTES = 512 * 2**20


def find_problem(schema: dict[str, Any], answer: str) -> str:
    """Empty if the answer matches."""
    # An empty registry retrieves nothing, so no reference is ever fetched.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        error = next(validator.iter_errors(msgspec.json.decode(answer)), None)
    except msgspec.DecodeError:
        return "it is not JSON"
    except Unresolvable:
        return "the schema refers to something that is not inside it"
    except RecursionError:
        return "it nests too deeply, or the schema's references loop"
    # The validator's own message quotes the answer, which must stay out of logs.
    return f"{error.json_path[:200]} fails {error.validator!r}" if error else ""


if __name__ == "__main__":
    signal.alarm(int(sys.argv[1]))
    with suppress(ValueError):  # macOS refuses this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    sys.stdout.buffer.write(find_problem(*msgspec.json.decode(sys.stdin.buffer.read())).encode())
