import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from golemd_server.directory.config import GolemConfig
from golemd_server.directory.files import FILE_BYTES
from golemd_server.directory.load import load_directory, read_section
from golemd_server.directory.section import Positive, Section
from golemd_server.errors import SetupError

CONFIG = """\
name: café
engine: openai
systemPrompt: |
  Be brief.
  Be kind.
timeout: 1.5
provider: {baseUrl: "http://127.0.0.1:8080/v1"}
mcp:
  files:
    command: files
    args: [--port, 8080]
auth:
  tokens:
    - {token: a-long-enough-token-1, tenant: acme, role: worker}
"""
SECRET = "hunter2hunter2"


class Door(Section):
    port: Positive = 3000
    token: str | None = None


def test_sections_are_read_into_their_types(load):
    directory = load(CONFIG, {"AGENTS.md": "Rules.\n", "notes.md": "Facts.\n"})
    config = directory.config
    assert (config.name, config.engine, config.timeout) == ("café", "openai", 1.5)
    assert config.system_prompt == "Be brief.\nBe kind.\n"
    assert config.mcp["files"].args == ("--port", "8080")
    assert [(token.tenant, token.role) for token in config.auth.tokens] == [("acme", "worker")]
    assert (directory.instructions, directory.notes) == ("Rules.\n", "Facts.\n")
    assert directory.warnings == ()


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.replace("\n", "\r\n"),
        "\ufeff" + CONFIG,
        f"\n\n---\n{CONFIG}---\n",
        CONFIG.replace("engine: openai", "engine:\tOpenAI  "),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_config(load, saved):
    assert load(saved).config == load(CONFIG).config


@pytest.mark.parametrize("text", ["", "# nothing\n", "provider:\nmcp:\noptions: {}\ntimeout: ~\n"])
def test_what_is_empty_has_its_default(load, text):
    assert load(text).config == GolemConfig()


@pytest.mark.parametrize("name", ["no", "123", "0123", "1.10", "1e3", "2027-01-01", "12:30"])
def test_text_stays_as_it_is_written(load, name):
    assert load(f"name: {name}").config.name == name


@pytest.mark.parametrize(("word", "value"), [("no", False), ('"false"', False), ("Yes", True)])
def test_a_switch_takes_the_usual_words(load, word, value):
    assert load(f"options:\n  thinking: {word}").config.options.thinking is value


def test_anchors_and_merges_work(load):
    mcp = load("mcp:\n  a: &a {command: x, args: [1]}\n  b: {<<: *a, args: [2]}").config.mcp
    assert (mcp["b"].command, mcp["b"].args) == ("x", ("2",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nmaxConcurrent: 0", ":2: maxConcurrent must be a whole number, over 0"),
        ("maxConcurrent: 1.5", ":1: maxConcurrent must be a whole number"),
        ("timeout: 5m", ":1: timeout must be a number, over 0"),
        ("timeout: inf", ":1: timeout must be a number"),
        ("skipPermissions: maybe", ":1: skipPermissions must be true or false"),
        ("engine: antropic", "did you mean anthropic?"),
        ("name: [a]", ":1: name must be text"),
        ("provider: openai", ":1: provider must be a section"),
        ("mcp:\n  a:\n    args: -y x", ":3: mcp.a.args must be a list"),
        ("auth:\n  tokens:\n    - tenant: a", ":3: auth.tokens[0].token is missing"),
        ("mcp:\n  a:\n    args: [x]", ":2: mcp.a: give either `command` or `url`"),
        ("auth: false", ":1: auth must be a section"),
        ("name: a\nauth:\n", ":2: auth is empty"),
        ("timeout: 1\nname: a\ntimeout: 2", ":3: timeout is given twice"),
        ("maxConcurrent: 1\nmax_concurrent: 2", ":2: maxConcurrent is given twice"),
        ("provider:\n\tapiKey: x", "indent with spaces, not tabs"),
        ("name:\xa0a\nengine: local", "no-break spaces"),
        ("provider: {apiKey: ${KEY}}", "with the quotes"),
        ("systemPrompt: Rule one: be brief", "put the value in quotes"),
        ("name: a\n---\nname: b", ":3: a second YAML document"),
        ("name:a", ":1: expected lines of the form"),
        ("a: 1\nname: \x1b", ":2: not valid YAML"),
        (b"name: caf\xe9", "save it as UTF-8"),
        ("name: a".encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file_line_and_key(refusal, tmp_path, text, message):
    error = refusal(text)
    assert error.startswith(str(tmp_path / "golem.yaml"))
    assert message in error


@pytest.mark.parametrize(
    "text",
    [
        f"timeout: {SECRET}",
        f"engine: {SECRET}",
        f"provider: {SECRET}",
        f"provider:\n  apiKey: *{SECRET}",
        f"provider:\n  apiKey: !{SECRET}",
        f'provider:\n  apiKey: "{SECRET}',
        f"provider:\n  apiKey: {SECRET}: x",
        f"auth:\n  tokens: [{SECRET}]",
        f"auth:\n  tokens: [{{{SECRET}}}]",
        f"auth:\n  tokens: [{{token:{SECRET}}}]",
    ],
)
def test_no_error_holds_a_value(refusal, text):
    assert SECRET not in refusal(text)


def test_a_loaded_directory_prints_no_secret(load):
    directory = load(f"provider: {{apiKey: {SECRET}}}", {".env": f"A={SECRET}\n{SECRET}"})
    assert SECRET not in repr(directory)


def test_overrides_merge_deeply_and_are_not_expanded(load):
    text = "max_concurrent: 2\nmodel: m\nprovider:\n  baseUrl: http://x\n  apiKey: ${GOLEMD_UNSET}"
    config = load(
        text, engine="openai", model=None, maxConcurrent=7, provider={"apiKey": "${raw}"}
    ).config
    assert (config.engine, config.model, config.max_concurrent) == ("openai", "m", 7)
    assert (config.provider.base_url, config.provider.api_key) == ("http://x", "${raw}")


def test_a_wrong_override_is_not_blamed_on_the_file(refusal):
    assert refusal("timeout: 3", timeout=-1) == (
        "override: timeout must be a number, over 0, at most 1,000,000,000"
    )


def test_a_section_is_checked_only_when_it_is_read(load):
    directory = load("gateway:\n  port: ${GOLEMD_PORT}\n  prot: 1\nchannels:\n  a:\n    port: x")
    assert directory.warnings == ()
    with pytest.raises(SetupError, match=r"golem.yaml:2: gateway.port needs \${GOLEMD_PORT}"):
        read_section(directory, Door, "gateway")
    with pytest.raises(SetupError, match=r"golem.yaml:6: channels.a.port must be a whole number"):
        read_section(directory, Door, "channels", "a")
    assert read_section(directory, Door, "channels", "absent") == Door()

    warnings = []
    directory = load("gateway:\n  port: ${GOLEMD_PORT}\n  prot: 1", {".env": "GOLEMD_PORT=81"})
    assert read_section(directory, Door, "gateway", warn=warnings.append) == Door(port=81)
    assert "gateway.prot is ignored; did you mean port?" in warnings[0]


def test_a_misspelt_gateway_token_is_refused(load):
    with pytest.raises(SetupError, match="did you mean token"):
        read_section(load("gateway: {tokn: x}"), Door, "gateway")


def test_a_missing_config_says_what_to_do(tmp_path):
    with pytest.raises(SetupError, match="create it with `golemd init "):
        load_directory(tmp_path)
    (tmp_path / "golem.yml").write_text("name: a")
    with pytest.raises(SetupError, match=r"golem.yml must be a file named golem.yaml"):
        load_directory(tmp_path)
    with pytest.raises(SetupError, match="give the directory"):
        load_directory(tmp_path / "golem.yml")


@pytest.mark.parametrize("name", ["golem.yaml", ".env", "AGENTS.md"])
def test_a_file_past_the_limit_is_refused(refusal, name):
    assert f"{name} is over its limit" in refusal("", {name: "#" * (FILE_BYTES + 1)})


def test_notes_past_the_limit_do_not_stop_the_assistant(load):
    directory = load("", {"notes.md": "#" * (FILE_BYTES + 1)})
    assert directory.notes == ""
    assert "notes.md is over its limit" in directory.warnings[0]


def test_yaml_that_would_explode_is_refused(refusal):
    rows = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 12)]
    assert "100,000 keys and values" in refusal("\n".join(["k0: &k0 x", *rows]))
    assert "32 levels" in refusal("name: " + "[" * 40 + "]" * 40)
    assert "golem.yaml:1" in refusal("name: &a [*a]")


PIECES = ["name", "auth", "tokens", "mcp", "provider", "models", "engine", "timeout", "<<", "1"]
PIECES += [": ", ":\n  ", "\n", "- ", "[", "]", "{", "}", ", ", "&a ", "*a", "${", '"', "? ", "~"]


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_loads_or_is_refused_by_file_name(load, text):
    try:
        assert isinstance(load(text).config, GolemConfig)
    except SetupError as error:
        assert "golem.yaml" in str(error)
