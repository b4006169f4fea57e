import sys

import pytest

import golemd_server
from golemd_server import Gateway, SetupError

SLACK = "channels:\n  slack:\n    botToken: xoxb-secret\n    appToken: xapp-secret\n"
TELEGRAM = "channels:\n  telegram:\n    botToken: 1:secret\n"
OWN = "channels:\n  own:\n    _adapter: "
ADAPTERS = """
from tests.gateway.memory import MemoryChannel

class Own(MemoryChannel):
    def __init__(self, options):
        self.options = options

def broken(options):
    raise ValueError("secret")

def needy(options):
    return options["room"]
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def load(config):
        (tmp_path / "golem.yaml").write_text(config)
        (tmp_path / "own_adapters.py").write_text(ADAPTERS)
        return Gateway(tmp_path)

    return load


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ("name: a", "golem.yaml has no channels"),
        ("channels: [slack]", "golem.yaml:1: channels must be a section"),
        ("channels:\n  feishu:\n    appId: ${UNSET}", "yaml:2: channels.feishu is not supported"),
        ("channels:\n  telegarm: {botToken: secret}", "did you mean telegram?"),
        ("channels:\n  slack:", "channels.slack.botToken is missing"),
        (OWN + "../adapters/a.mjs", "channels.own._adapter is JavaScript"),
        (OWN + "some-package", "must name a Python ChannelAdapter"),
        (OWN + "absent:Own", "cannot import 'absent:Own'"),
        (OWN + "builtins:dict", "must be a subclass of golemd_server.ChannelAdapter"),
        (OWN + "own_adapters:broken", "_adapter raised ValueError"),
        (OWN + "own_adapters:needy", "_adapter raised KeyError: 'room'"),
        (SLACK.replace("xapp-", "xoxb-"), "appToken must begin with xapp-"),
        (SLACK.replace("xoxb-secret", "${UNSET}"), "channels.slack.botToken needs"),
        (SLACK + "    allowedUsers: [U1]", "did you mean allowedUserIds?"),
        (SLACK + "    allowedUserIds:", "allowedUserIds is empty"),
        (SLACK + "    approverUserIds: '*'", "approverUserIds must name each user"),
        (TELEGRAM + "    allowedUserIds: ['@ann']", "must hold numeric user ids"),
        (TELEGRAM + "    allowedUserIds: *", "put the value in quotes"),
        (TELEGRAM.replace("1:", ""), "botToken must be as BotFather gave it"),
        (TELEGRAM + "groupChat: {groupPolicy: smrt}", "did you mean smart?"),
        (TELEGRAM + "streaming: {mode: live}", "streaming.mode must be one of buffered, streaming"),
    ],
)
def test_a_wrong_configuration_is_one_clear_line(load, config, problem):
    with pytest.raises(SetupError) as caught:
        load(config)
    assert problem in str(caught.value)
    assert "secret" not in str(caught.value)


def test_an_adapter_loads_by_import_path_and_gets_its_own_keys(load, monkeypatch):
    monkeypatch.setenv("ROOM", "lobby")
    keys = "\n    allowed_user_ids: ann\n    rooms:\n      - name: ${ROOM}\n    port: 7"
    channel = load(OWN + "own_adapters:Own" + keys).channels["own"]
    assert channel.adapter.options == {"rooms": [{"name": "lobby"}], "port": "7"}
    assert (channel.access.allows("ann"), channel.access.allows("a")) == (True, False)


def test_the_gateway_needs_none_of_the_servers_keys(load):
    config = "engine: openai\nprovider:\n  apiKey: ${UNSET}\ndatabase: ${UNSET}\n"
    assert list(load(config + TELEGRAM).channels) == ["telegram"]


def test_a_missing_sdk_says_how_to_install_it(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "telegram", None)
    monkeypatch.delitem(sys.modules, "golemd_server.gateway.telegram")
    with pytest.raises(SetupError, match=r"needs the telegram package.*\[gateway\]"):
        load(TELEGRAM)


def test_the_reference_names_are_exported():
    names = (
        "start_gateway ChannelAdapter ChannelMessage ReadReceipt build_session_key strip_mention"
    )
    for name in f"{names} ChannelsConfig GroupChatConfig StreamingConfig".split():
        assert getattr(golemd_server, name).__name__ == name
    assert golemd_server.GatewayConfig is golemd_server.WebConfig
