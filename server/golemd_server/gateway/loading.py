"""Makes the adapters that golem.yaml names."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from golemd_server.directory.channel_config import (
    ChannelConfig,
    ChannelsConfig,
    CustomChannelConfig,
)
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.imports import import_object
from golemd_server.directory.setting import shown
from golemd_server.directory.unknown_keys import nearest
from golemd_server.errors import SetupError
from golemd_server.gateway.channel import ChannelAdapter


@dataclass(frozen=True, slots=True)
class LoadedChannel:
    adapter: ChannelAdapter
    access: ChannelConfig


def load_channels(
    directory: AssistantDirectory, config: ChannelsConfig, given: Mapping[str, ChannelAdapter]
) -> dict[str, LoadedChannel]:
    """A given adapter takes the place of the one that its name would load."""
    shipped = {"slack": config.slack, "telegram": config.telegram}
    sections = {name: x for name, x in (shipped | config.custom).items() if x is not None}
    channels = {
        name: LoadedChannel(adapter, sections.pop(name, ChannelConfig()))
        for name, adapter in given.items()
    }
    for name, section in sections.items():
        if isinstance(section, CustomChannelConfig):
            channels[name] = LoadedChannel(_custom(directory, name, section), section)
        else:
            channels[name] = LoadedChannel(_shipped(name)(section), section)
    if not channels:
        raise SetupError(
            f"{directory.settings.source} has no channels: add slack or telegram under `channels`"
        )
    return channels


def _shipped(name: str) -> Callable[[Any], ChannelAdapter]:
    try:
        module = import_module(f"golemd_server.gateway.{name}")
    except ModuleNotFoundError as error:
        raise SetupError(
            f"channels.{name} needs the {error.name} package:"
            " in golemd's source folder, run `pip install '.[gateway]'`"
        ) from None
    adapter: Callable[[Any], ChannelAdapter] = getattr(module, f"{name.title()}Adapter")
    return adapter


def _custom(
    directory: AssistantDirectory, name: str, section: CustomChannelConfig
) -> ChannelAdapter:
    where = f"{directory.settings.get('channels', name).source}: channels.{shown(name)}"
    own = "a Python ChannelAdapter as `_adapter: module:Class`"
    if not section.adapter:
        match = nearest(name, ("slack", "telegram"), 0.75)
        advice = f"did you mean {match}?" if match else f"for another app, name {own}"
        raise SetupError(f"{where} is not supported: golemd ships slack and telegram; {advice}")
    if re.search(r"\.[cm]?[jt]s$", section.adapter):
        raise SetupError(f"{where}._adapter is JavaScript, which golemd cannot load: name {own}")
    if ":" not in section.adapter:
        raise SetupError(f"{where}._adapter must name {own}")
    make = import_object(directory, section.adapter)
    try:
        adapter = make(section.options)
    except SetupError:
        raise
    except Exception as error:
        # Only these two are sure not to quote a value, which may be a secret.
        cause = f": {error}" if isinstance(error, KeyError | TypeError) else ""
        raise SetupError(f"{where}._adapter raised {type(error).__name__}{cause}") from error
    if not isinstance(adapter, ChannelAdapter):
        raise SetupError(f"{where}._adapter must be a subclass of golemd_server.ChannelAdapter")
    return adapter
