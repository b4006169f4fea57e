"""JSON-RPC with a CLI, which is how both Codex and ACP agents are spoken to."""

from abc import abstractmethod
from itertools import count
from typing import Any

from golemd import v1 as pb
from golemd_server.engines.agents.agent import Agent, Launch
from golemd_server.engines.agents.child import Json
from golemd_server.errors import EngineError


class RpcError(EngineError):
    """The CLI answered a request with an error."""

    def __init__(self, title: str, method: str, error: Json) -> None:
        self.error = error
        message = f"{title} failed {method}: {error.get('message')}"
        super().__init__(pb.ERROR_CODE_ENGINE_UNAVAILABLE, message)


class RpcAgent(Agent):
    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._ids = count(1)

    @abstractmethod
    def notified(self, method: str, params: Json) -> None:
        """Take a notification."""

    @abstractmethod
    async def answer(self, method: str, params: Json) -> Json | None:
        """Answer the CLI's request. None means that the method is not offered."""

    async def call(self, method: str, /, **params: Any) -> Json:
        number = next(self._ids)
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        response = await self.child.exchange(request, number)
        if response.get("error"):
            raise RpcError(self.title, method, response["error"])
        return response.get("result") or {}

    def notify(self, method: str, /, **params: Any) -> None:
        self.child.send({"jsonrpc": "2.0", "method": method, "params": params})

    def receive(self, message: Json) -> None:
        if "method" not in message:
            self.child.settle(message.get("id"), message)
        elif "id" in message:
            self.child.spawn(self._respond(message))
        else:
            self.notified(message["method"], message.get("params") or {})

    async def _respond(self, request: Json) -> None:
        result = await self.answer(request["method"], request.get("params") or {})
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        response = unknown if result is None else {"result": result}
        self.child.send({"jsonrpc": "2.0", "id": request["id"], **response})
