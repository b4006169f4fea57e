"""golemd as a library.

>>> async with create_assistant("my-bot") as assistant:
...     async for event in assistant.chat("Hello"):
...         print(event.text.content, end="")

Names load on first use, so that the library needs no gRPC and the CLI starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from golemd.v1 import Completion as Completion
    from golemd.v1 import Message as Message
    from golemd.v1 import StreamEvent as StreamEvent
    from golemd_server.assistant.library import Assistant as Assistant
    from golemd_server.assistant.library import create_assistant as create_assistant
    from golemd_server.directory.channel_config import ChannelsConfig as ChannelsConfig
    from golemd_server.directory.channel_config import GroupChatConfig as GroupChatConfig
    from golemd_server.directory.channel_config import StreamingConfig as StreamingConfig
    from golemd_server.directory.config import GolemConfig as GolemConfig
    from golemd_server.directory.contents import SkillInfo as SkillInfo
    from golemd_server.directory.web_config import WebConfig as WebConfig
    from golemd_server.engines.contract import Engine as Engine
    from golemd_server.engines.contract import Outcome as Outcome
    from golemd_server.engines.contract import RefusedError as RefusedError
    from golemd_server.engines.contract import Turn as Turn
    from golemd_server.engines.tools.contract import ToolContext as ToolContext
    from golemd_server.engines.tools.contract import ToolOutput as ToolOutput
    from golemd_server.engines.tools.decorator import tool as tool
    from golemd_server.errors import EngineError as EngineError
    from golemd_server.errors import GolemError as GolemError
    from golemd_server.errors import RequestError as RequestError
    from golemd_server.errors import SetupError as SetupError
    from golemd_server.errors import StoreLockedError as StoreLockedError
    from golemd_server.gateway.channel import Attachment as Attachment
    from golemd_server.gateway.channel import ChannelAdapter as ChannelAdapter
    from golemd_server.gateway.channel import ChannelError as ChannelError
    from golemd_server.gateway.channel import ChannelMessage as ChannelMessage
    from golemd_server.gateway.channel import ReadReceipt as ReadReceipt
    from golemd_server.gateway.channel import TooLargeError as TooLargeError
    from golemd_server.gateway.channel import build_session_key as build_session_key
    from golemd_server.gateway.mentions import strip_mention as strip_mention
    from golemd_server.gateway.running import Gateway as Gateway
    from golemd_server.gateway.running import start_gateway as start_gateway
    from golemd_server.records import PastTurn as PastTurn
    from golemd_server.records import Record as Record
    from golemd_server.rpc.server import Server as Server
    from golemd_server.rpc.server import start_server as start_server
    from golemd_server.turns.hooks import HookContext as HookContext

    GatewayConfig = WebConfig

_EXPORTS = {
    "golemd.v1": ["Completion", "Message", "StreamEvent"],
    ".assistant.library": ["Assistant", "create_assistant"],
    ".directory.channel_config": ["ChannelsConfig", "GroupChatConfig", "StreamingConfig"],
    ".directory.config": ["GolemConfig"],
    ".directory.contents": ["SkillInfo"],
    ".directory.web_config": ["WebConfig"],
    ".engines.contract": ["Engine", "Outcome", "RefusedError", "Turn"],
    ".engines.tools.contract": ["ToolContext", "ToolOutput"],
    ".engines.tools.decorator": ["tool"],
    ".errors": ["EngineError", "GolemError", "RequestError", "SetupError", "StoreLockedError"],
    ".gateway.channel": [
        "Attachment",
        "ChannelAdapter",
        "ChannelError",
        "ChannelMessage",
        "ReadReceipt",
        "TooLargeError",
        "build_session_key",
    ],
    ".gateway.mentions": ["strip_mention"],
    ".gateway.running": ["Gateway", "start_gateway"],
    ".records": ["PastTurn", "Record"],
    ".rpc.server": ["Server", "start_server"],
    ".turns.hooks": ["HookContext"],
}


def __getattr__(name: str) -> object:
    name = "WebConfig" if name == "GatewayConfig" else name  # GolemBot's name for it.
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _EXPORTS.values() for name in names)
