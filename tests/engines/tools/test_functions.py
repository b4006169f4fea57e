import asyncio
import datetime
import enum
import functools
import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from golemd_server.engines.tools.contract import ToolContext, ToolOutput
from golemd_server.engines.tools.decorator import tool
from golemd_server.errors import SetupError


class Speed(enum.Enum):
    FAST = "fast"


@dataclass
class Item:
    sku: str
    count: int = 1


class Address(pydantic.BaseModel):
    city: str


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


async def test_the_schema_comes_from_the_signature(open_toolbox):
    offered = (await open_toolbox(add)).tools["add"]
    assert offered.description == "Add two numbers."
    assert offered.input_schema == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 1}},
        "required": ["a"],
        "additionalProperties": False,
    }


async def test_arguments_arrive_as_their_declared_types(open_toolbox):
    got = []

    async def ship(
        items: list[Item],
        /,
        to: "Address",
        day: datetime.date,
        *,
        speed: Speed,
        schema: Annotated[Literal["a", "b"], "Which."] = "a",
        _note: str | None = pydantic.Field(None, description="Why."),
    ):
        got.extend([items, to, day, speed, schema, _note])
        return {"items": items, "day": day}

    box = await open_toolbox(ship)
    arguments = {"items": [{"sku": "é"}], "to": {"city": "Oslo"}, "day": "2027-01-02"}
    arguments["speed"] = "fast"
    schema = box.tools["ship"].input_schema
    jsonschema.validate(arguments, schema)
    assert schema["properties"]["schema"]["description"] == "Which."
    assert schema["properties"]["_note"]["description"] == "Why."
    output = await box.call("ship", **arguments)
    day = datetime.date(2027, 1, 2)
    assert got == [[Item("é")], Address(city="Oslo"), day, Speed.FAST, "a", None]
    assert output == ToolOutput('{"items":[{"sku":"é","count":1}],"day":"2027-01-02"}')


@pytest.mark.parametrize(
    ("arguments", "named"),
    [("", "a: Field"), ('{"a": "x"}', "a: Input"), ('{"a": 1, "c": 1}', "c: "), ("{", "JSON")],
)
async def test_wrong_arguments_are_explained_to_the_model(open_toolbox, arguments, named):
    box = await open_toolbox(add)
    output = await box.tools["add"].call(arguments, box.context)
    assert output.is_error
    assert named in output.content


async def test_the_model_can_neither_see_nor_forge_what_the_owner_supplies(open_toolbox):
    def balance(who: ToolContext, *, table: str, currency: str):
        return f"{who.user_id} {table} {currency}"

    box = await open_toolbox(functools.partial(balance, table="accounts"))
    assert list(box.tools["balance"].input_schema["properties"]) == ["currency"]
    assert await box.call("balance", currency="EUR") == ToolOutput("user-7 accounts EUR")
    assert (await box.call("balance", currency="EUR", who={"user_id": "root"})).is_error
    assert (await box.call("balance", currency="EUR", table="secrets")).is_error


async def test_a_function_needs_approval_unless_its_owner_says_otherwise(open_toolbox):
    class Shop:
        @tool(needs_approval=False)
        async def stock(self, sku: str):
            return f"3 of {sku}"

    free = tool(add, name="plus", description="Sum.", needs_approval=False)
    functions = [add, free, tool(add, name="marked"), Shop().stock]
    box = await open_toolbox(*functions)
    asks = {name: offered.needs_approval for name, offered in box.tools.items()}
    assert asks == {"add": True, "plus": False, "marked": True, "stock": False}
    assert (box.tools["plus"].description, free(1, 2)) == ("Sum.", 3)
    assert await box.call("stock", sku="x") == ToolOutput("3 of x")

    box = await open_toolbox(*functions, skipPermissions=True)
    assert not any(offered.needs_approval for offered in box.tools.values())


@pytest.mark.parametrize("error", [KeyError, SystemExit, StopIteration, asyncio.CancelledError])
@pytest.mark.parametrize("name", ["fail", "fail_async"])
async def test_any_failure_becomes_an_error_result(open_toolbox, name, error):
    def fail():
        raise error("why")

    async def fail_async():
        fail()

    output = await (await open_toolbox(fail, fail_async)).call(name)
    assert output.is_error
    assert error.__name__ in output.content


async def test_blocking_functions_all_run_at_once_and_can_be_abandoned(open_toolbox):
    together, never = threading.Barrier(50), threading.Event()

    def meet():
        return together.wait()

    def block():
        never.wait()

    box = await open_toolbox(meet, block)
    blocked = asyncio.create_task(box.call("block"))
    outputs = await asyncio.gather(*(box.call("meet") for _ in range(50)))
    assert sorted(json.loads(output.content) for output in outputs) == list(range(50))
    blocked.cancel()
    with pytest.raises(asyncio.CancelledError):
        await blocked
    never.set()


async def test_a_failed_task_group_is_not_taken_for_a_cancel(open_toolbox):
    async def child():
        raise KeyError

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(child())

    box = await open_toolbox(fan_out)
    assert "ExceptionGroup" in (await asyncio.create_task(box.call("fan_out"))).content


def spread(*names: str): ...
def opaque(lock: threading.Event): ...
def unknown(thing: "Missing"): ...  # noqa: F821
def lines():
    yield "one"


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ([add, add], "two tools are named 'add'"),
        ([lambda: 1], "'<lambda>'.*tool\\(name="),
        ([spread], "'spread'.*names"),
        ([opaque], "'opaque'.*Event"),
        ([unknown], "'unknown'.*Missing"),
        ([lines], "'lines'.*yield"),
    ],
)
async def test_a_function_that_cannot_be_offered_is_refused_at_start(
    open_toolbox, functions, cause
):
    with pytest.raises(SetupError, match=cause) as raised:
        await open_toolbox(*functions)
    assert "\n" not in str(raised.value)


def test_an_assistant_without_tools_imports_nothing_heavy():
    program = (
        "import sys, golemd_server.engines.tools.toolbox, golemd_server.turns.hooks;"
        "print({'mcp', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
