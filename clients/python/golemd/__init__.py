"""The golemd client.

Names load on first use, so that `golemd.v1` can be imported without gRPC.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from golemd.blocking import BlockingClient as BlockingClient
    from golemd.channel import Channel as Channel
    from golemd.channel import ChannelState as ChannelState
    from golemd.client import Client as Client
    from golemd.conversation import Conversation as Conversation
    from golemd.errors import CallError as CallError
    from golemd.errors import TurnError as TurnError
    from golemd.listeners import EventGroup as EventGroup
    from golemd.messages import BotMessage as BotMessage
    from golemd.messages import ConversationMessage as ConversationMessage
    from golemd.messages import ErrorMessage as ErrorMessage
    from golemd.messages import ToolCallMessage as ToolCallMessage
    from golemd.messages import UserMessage as UserMessage
    from golemd.tools import Tool as Tool

_MODULES = {
    "BlockingClient": "blocking",
    "BotMessage": "messages",
    "CallError": "errors",
    "Channel": "channel",
    "ChannelState": "channel",
    "Client": "client",
    "Conversation": "conversation",
    "ConversationMessage": "messages",
    "ErrorMessage": "messages",
    "EventGroup": "listeners",
    "Tool": "tools",
    "ToolCallMessage": "messages",
    "TurnError": "errors",
    "UserMessage": "messages",
}

if not TYPE_CHECKING:  # Hidden, so that a type checker still reports a misspelt name.
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'golemd' has no attribute {name!r}")
        return getattr(import_module(f"golemd.{_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *_MODULES]
