import os

import pytest


def test_variables_expand_in_text_numbers_switches_and_lists(load):
    config = load(
        "name: ${V_A}-${V_N}\nmaxConcurrent: ${V_N}\nskipPermissions: ${V_B}\nengine: ${V_E}\n"
        'options: {stopSequences: ["${V_A}"]}',
        {".env": "V_A=bot\nV_N=7\nV_B=true\nV_E=worker"},
    ).config
    assert (config.name, config.max_concurrent, config.engine) == ("bot-7", 7, "worker")
    assert (config.skip_permissions, config.options.stop_sequences) == (True, ("bot",))


def test_the_environment_wins_over_dotenv_which_never_enters_it(load, monkeypatch):
    monkeypatch.setenv("V_A", "outer")
    directory = load("name: ${V_A} ${V_B}", {".env": "V_A=inner\nV_B=only"})
    assert directory.config.name == "outer only"
    assert directory.variables["V_B"] == "only"
    assert "V_B" not in os.environ


def test_a_variables_value_stays_text(load):
    config = load("name: ${V_A}", {".env": 'V_A="x\\ntimeout: ${V_A}"'}).config
    assert (config.name, config.timeout) == ("x\ntimeout: ${V_A}", 300)


def test_a_placeholder_can_have_a_default_or_be_escaped(load):
    config = load("name: $${V_A} ${V_A:-spare}\ndatabase: ${V_A:-}").config
    assert (config.name, config.database) == ("${V_A} spare", None)


@pytest.mark.parametrize(("dotenv", "state"), [("", "not set"), ("V_A=", "empty")])
def test_a_token_with_no_value_is_refused(refusal, dotenv, state):
    error = refusal("auth:\n  tokens:\n    - token: ${V_A}", {".env": dotenv})
    assert f"golem.yaml:3: auth.tokens[0].token needs ${{V_A}}, which is {state}" in error


def test_an_unset_variable_matters_only_to_an_engine_that_uses_it(load, refusal):
    text = "provider:\n  apiKey: ${V_A}\n  contextWindow: 512"
    assert "provider.apiKey needs ${V_A}" in refusal(text, engine="openai")
    for engine in ("local", "worker"):
        provider = load(text, engine=engine).config.provider
        assert (provider.api_key, provider.context_window) == (None, 512)
    assert load("engine: worker\nmcp:\n  a:\n    url: ${V_A}").config.mcp == {}


def test_forgotten_braces_are_pointed_out(load):
    (warning,) = load("provider:\n  apiKey: $MY_KEY").warnings
    assert "provider.apiKey is taken as written" in warning


@pytest.mark.parametrize(
    "dotenv", ["\ufeffV_A=a b\r\n", "\n# note\nexport V_A='a b'", 'V_A = "a b"  # note\n']
)
def test_dotenv_as_people_write_it(load, dotenv):
    directory = load("name: ${V_A}", {".env": dotenv})
    assert (directory.config.name, directory.warnings) == ("a b", ())


def test_a_faulty_dotenv_line_is_named_by_number(load):
    first, second = load("", {".env": "V_A=1\n\nV_B: secret\nV_A=2"}).warnings
    assert ".env:3: ignored" in first
    assert ".env:4: V_A is given twice" in second


def test_a_virtual_environment_named_dotenv_is_passed_over(load):
    assert load("", {".env/pyvenv.cfg": ""}).warnings == ()
