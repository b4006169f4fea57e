"""The sections of golem.yaml that the chat gateway reads."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from golemd_server.directory.config import GolemConfig
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.load import parse_config, read_section
from golemd_server.directory.reader import Reader
from golemd_server.directory.section import Positive, Section
from golemd_server.directory.setting import Setting, fold, shown
from golemd_server.directory.unknown_keys import nearest
from golemd_server.directory.variables import load_variables
from golemd_server.errors import SetupError

UserIds = tuple[str, ...] | str
"""A list, or text with commas, which is what a variable can hold."""

_USER_LISTS = ("allowedUserIds", "approverUserIds", "adminUserIds")


class ChannelConfig(Section):
    """Who may do what in a channel. After loading, each of the three is a tuple."""

    allowed_user_ids: UserIds = ("*",)
    approver_user_ids: UserIds = ()
    admin_user_ids: UserIds = ("*",)
    """Who may reset a group's session."""

    user_id: ClassVar[str] = r".+"
    user_id_rule: ClassVar[str] = "user ids"

    def __post_init__(self) -> None:
        self.allowed_user_ids = self._ids("allowedUserIds", self.allowed_user_ids)
        self.approver_user_ids = self._ids("approverUserIds", self.approver_user_ids)
        self.admin_user_ids = self._ids("adminUserIds", self.admin_user_ids)
        if "*" in self.approver_user_ids:
            raise ValueError("approverUserIds must name each user (or else set skipPermissions)")

    def allows(self, user_id: str) -> bool:
        return "*" in self.allowed_user_ids or user_id in self.allowed_user_ids

    def may_approve(self, user_id: str) -> bool:
        return user_id in self.approver_user_ids

    def may_reset_groups(self, user_id: str) -> bool:
        return "*" in self.admin_user_ids or user_id in self.admin_user_ids

    def _ids(self, key: str, given: UserIds) -> tuple[str, ...]:
        written = given.split(",") if isinstance(given, str) else given
        ids = tuple(filter(None, map(str.strip, written)))
        if not all(re.fullmatch(rf"\*|{self.user_id}", one) for one in ids):
            raise ValueError(f"{key} must hold {self.user_id_rule}, not names")
        return ids


class SlackConfig(ChannelConfig, kw_only=True):
    bot_token: str
    app_token: str
    api_url: str = "https://slack.com/api"

    user_id = r"[UWB][A-Z0-9]+"
    user_id_rule = "member ids such as U012AB3CD"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bot_token = _checked("botToken", self.bot_token, r"xox[!-~]+", "begin with xoxb-")
        self.app_token = _checked("appToken", self.app_token, r"xapp-[!-~]+", "begin with xapp-")
        self.api_url = _url(self.api_url)


class TelegramConfig(ChannelConfig, kw_only=True):
    bot_token: str
    # Anyone on Telegram can find a bot and write to it.
    allowed_user_ids: UserIds = ()
    api_url: str = "https://api.telegram.org"

    user_id = r"-?[0-9]+"
    user_id_rule = "numeric user ids"

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = "be as BotFather gave it: digits, a colon and a key"
        self.bot_token = _checked("botToken", self.bot_token, r"[0-9]+:[A-Za-z0-9_-]+", shape)
        self.api_url = _url(self.api_url)


class CustomChannelConfig(ChannelConfig):
    adapter: str | None = None
    """`_adapter`: what makes the adapter, as `module:name`."""
    options: dict[str, Any] = {}
    """The section's other keys. Each value is text, or a list or dict of text."""


class ChannelsConfig(Section):
    slack: SlackConfig | None = None
    telegram: TelegramConfig | None = None
    custom: dict[str, CustomChannelConfig] = {}


class GroupChatConfig(Section):
    group_policy: Literal["mention-only", "smart", "always"] = "mention-only"
    history_limit: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 20
    max_turns: Positive = 10


class StreamingConfig(Section):
    mode: Literal["buffered", "streaming"] = "buffered"
    show_tool_calls: bool = False


def load_on_demand_keys(path: Path, warn: Callable[[str], None]) -> AssistantDirectory:
    """A directory for `read_section` alone, since a gateway need not hold the server's keys."""
    return AssistantDirectory(
        path=path.absolute(),
        config=GolemConfig(),
        settings=parse_config(path),
        variables=load_variables(path / ".env", warn),
    )


def read_channels(directory: AssistantDirectory, warn: Callable[[str], None]) -> ChannelsConfig:
    channels = ChannelsConfig()
    whole = directory.settings.get("channels")
    if whole.value is not None and not isinstance(whole.value, dict):
        raise SetupError(f"{whole.source}: channels must be a section of `name: settings` lines")
    for name, setting in whole.entries.items():
        key = f"channels.{shown(name)}"
        _guard_user_lists(setting, key)
        if fold(name) == "slack" and not setting.get("_adapter").value:
            channels.slack = read_section(directory, SlackConfig, "channels", name, warn=warn)
        elif fold(name) == "telegram" and not setting.get("_adapter").value:
            channels.telegram = read_section(directory, TelegramConfig, "channels", name, warn=warn)
        else:
            channels.custom[name] = _read_custom(Reader(directory.variables, warn), setting, key)
    return channels


def _read_custom(reader: Reader, setting: Setting, key: str) -> CustomChannelConfig:
    known = {fold(name) for name in (*_USER_LISTS, "_adapter")}
    lists = {name: setting.get(name) for name in _USER_LISTS}
    config: CustomChannelConfig = reader.read(
        replace(setting, value=lists), CustomChannelConfig, key
    )
    config.adapter = reader.read(setting.get("_adapter"), str | None, f"{key}._adapter")
    # A channel with no adapter is refused for that, not for a variable that it lacks.
    if config.adapter:
        options = {name: x for name, x in setting.entries.items() if fold(name) not in known}
        config.options = _plain(reader, replace(setting, value=options), key)
    return config


def _plain(reader: Reader, setting: Setting, key: str) -> Any:
    if isinstance(setting.value, dict):
        return {k: _plain(reader, x, f"{key}.{shown(k)}") for k, x in setting.value.items()}
    if isinstance(setting.value, list):
        return [_plain(reader, x, f"{key}[{n}]") for n, x in enumerate(setting.value)]
    return reader.read(setting, str | None, key)


def _guard_user_lists(channel: Setting, key: str) -> None:
    """Passing over a misspelt or empty list would let in more people than meant."""
    for written, item in channel.entries.items():
        meant = nearest(written, _USER_LISTS, 0.75)
        if meant and fold(meant) != fold(written):
            raise SetupError(
                f"{item.source}: unknown key {key}.{shown(written)}; did you mean {meant}?"
            )
        if meant and item.value is None:
            raise SetupError(f"{item.source}: {key}.{meant} is empty: fill it in or remove it")


def _checked(key: str, value: str, pattern: str, rule: str) -> str:
    # A secret that was made from a file often ends in a line break.
    if not re.fullmatch(pattern, value.strip()):
        raise ValueError(f"{key} must {rule}")
    return value.strip()


def _url(value: str) -> str:
    return _checked("apiUrl", value, r"https?://[!-~]+", "be an http or https URL").rstrip("/")
