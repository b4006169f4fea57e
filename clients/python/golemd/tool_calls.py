"""The tool calls of one reply, as messages. A change to one call leaves the others alone."""

from copy import copy
from dataclasses import dataclass, field, replace

from golemd import v1 as pb
from golemd.messages import ToolCallMessage
from golemd.persistent_map import PersistentMap


@dataclass(frozen=True, slots=True)
class ToolCalls:
    count: int = 0
    messages: PersistentMap[str, ToolCallMessage] = field(default_factory=PersistentMap)
    # These two go by the call's own id, which a worker may repeat, or answer before it asks.
    message_ids: PersistentMap[str, tuple[str, ...]] = field(default_factory=PersistentMap)
    results: PersistentMap[str, pb.ToolResult] = field(default_factory=PersistentMap)

    def with_call(self, message: ToolCallMessage) -> "ToolCalls":
        call_id = message.call.id
        if (result := self.results.get(call_id)) is not None:
            message = replace(message, result=result, is_complete=True)
        ids = self.message_ids.set(call_id, (*(self.message_ids.get(call_id) or ()), message.id))
        return ToolCalls(self.count + 1, self.messages.set(message.id, message), ids, self.results)

    def with_result(self, result: pb.ToolResult) -> "ToolCalls":
        messages = self.messages
        for message in self._of(result.tool_call_id):
            messages = messages.set(message.id, replace(message, result=result, is_complete=True))
        results = self.results.set(result.tool_call_id, result)
        return ToolCalls(self.count, messages, self.message_ids, results)

    def settled(self, call_id: str) -> "ToolCalls":
        """The latest pending call of this id is pending no more."""
        for message in reversed(self._of(call_id)):
            if message.call.pending:
                call = copy(message.call)
                call.pending = False
                messages = self.messages.set(message.id, replace(message, call=call))
                return replace(self, messages=messages)
        return self

    def _of(self, call_id: str) -> list[ToolCallMessage]:
        found = map(self.messages.get, self.message_ids.get(call_id) or ())
        return [message for message in found if message is not None]
