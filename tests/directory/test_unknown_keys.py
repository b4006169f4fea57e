import pytest

TOKENS = "\n  tokens:\n    - token: a-long-enough-token-1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("maxConcurent: 2", ":1: unknown key maxConcurent is ignored; did you mean maxConcurrent?"),
        (
            "provider:\n  baseUri: x",
            ":2: unknown key provider.baseUri is ignored; did you mean baseUrl?",
        ),
        ("mcp:\n  a:\n    command: x\n    arg: []", "mcp.a.arg is ignored; did you mean args?"),
        ("chanels: {}", "did you mean channels?"),
        ("persona:\n  zzz: 1", "persona.zzz is ignored; the keys here are displayName, role"),
        ("author: someone", "unknown key author is ignored"),
        ("option:\n  maxTokens: 5", "did you mean options?"),
        ("colour:", "unknown key colour is ignored"),
    ],
)
def test_an_unknown_key_is_a_warning_with_its_nearest_match(load, text, message):
    (warning,) = load(text).warnings
    assert "golem.yaml" in warning
    assert message in warning


def test_a_key_in_another_case_counts(load):
    directory = load(f"max_concurrent: 2\nAuth:{TOKENS}")
    assert directory.config.max_concurrent == 2
    assert len(directory.config.auth.tokens) == 1
    assert "max_concurrent is read as maxConcurrent" in directory.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        f"auht:{TOKENS}",
        f"authentication:{TOKENS}",
        f"security:{TOKENS}",
        f"provider:{TOKENS}",
        "tokens:\n  - token: x",
        "token: x",
        "provider:\n  auth:\n    tokens: []",
        "auth:\n  tokns: []",
        f"auth:{TOKENS}      tennant: acme",
    ],
)
def test_a_slip_that_would_let_more_callers_in_is_refused(refusal, text):
    assert "may be meant to restrict access" in refusal(text)
