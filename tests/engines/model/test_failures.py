import logging
import socket
import time
from email.utils import formatdate

import pytest

from golemd import v1 as pb
from golemd_server.directory.load import load_directory
from golemd_server.engines.contract import EngineSetup
from golemd_server.engines.model import create_engine
from golemd_server.errors import SetupError
from tests.engines.model.reading import completed, failed, said, warnings
from tests.harness.events import completion, read_until, text
from tests.harness.servers import read_all
from tests.provider import Cut, Gate, HangUp, HttpError, Provider, StreamError, Thinking


async def test_each_retry_is_announced_and_the_answer_comes_once(start, provider, engine):
    provider.script(HttpError(429, retry_after=0.1), StreamError(529), Cut(), "at last")
    events = await (await start(engine)).chat()
    assert completed(events).text == "at last"
    assert [message.split("; ")[-1][:12] for message in warnings(events)] == [
        f"retry {number} of 3" for number in (1, 2, 3)
    ]
    assert warnings(events)[0].endswith("in 0.1 s")
    assert len({request.raw for request in provider.requests}) == 1


async def test_each_status_has_its_code_and_only_some_are_retried(start, provider, engine):
    server = await start(engine)
    for status, code, calls in [
        (400, "PROVIDER_REJECTED", 1),
        (401, "PROVIDER_AUTH", 1),
        (403, "PROVIDER_AUTH", 1),
        (404, "PROVIDER_REJECTED", 1),
        (408, "PROVIDER_UNAVAILABLE", 4),
        (409, "PROVIDER_UNAVAILABLE", 4),
        (429, "PROVIDER_RATE_LIMITED", 4),
        (500, "PROVIDER_UNAVAILABLE", 4),
        (529, "PROVIDER_OVERLOADED", 4),
    ]:
        provider.requests.clear()
        provider.respond = lambda request, status=status: HttpError(status)
        error = failed(await server.chat(), code)
        assert (len(provider.requests), error.retryable) == (calls, calls > 1), status


async def test_a_pooled_connection_that_has_died_costs_no_retry(start, provider, engine):
    server = await start(engine)
    provider.script("one", HangUp(), "two", HangUp(), HangUp(), "three")
    assert [len(warnings(await server.chat())) for _ in range(3)] == [0, 0, 1]
    assert [message.body for message in await server.history()][1::2] == ["one", "two", "three"]


async def test_an_empty_account_is_not_retried(start, provider):
    provider.script(HttpError(429, "You exceeded your quota", code="insufficient_quota"))
    assert not failed(await (await start("openai")).chat(), "PROVIDER_RATE_LIMITED").retryable


@pytest.mark.parametrize("as_date", [False, True])
async def test_a_wait_past_the_deadline_is_handed_to_the_caller(start, provider, as_date):
    wait = formatdate(time.time() + 3600, usegmt=True) if as_date else 3600
    provider.script(HttpError(429, retry_after=wait))
    error = failed(await (await start()).chat(), "PROVIDER_RATE_LIMITED")
    assert 3000 < error.retry_after.seconds <= 3600
    assert len(provider.requests) == 1


async def test_a_cancel_ends_the_wait_for_a_retry(start, provider):
    server = await start()
    provider.script(HttpError(429, retry_after=200))
    call = server.start_chat()
    events = await read_until(call, "warning")
    await server.cancel()
    assert completion(events + await read_all(call)).status == pb.COMPLETION_STATUS_ABORTED
    completed(await server.chat())


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (StreamError(529), "PROVIDER_OVERLOADED"),
        (Cut(), "PROVIDER_UNAVAILABLE"),
        (Cut(clean=True), "PROVIDER_UNAVAILABLE"),
    ],
)
async def test_a_fault_after_some_text_fails_with_that_text_once(
    start, provider, engine, fault, code
):
    server, gate = await start(engine), Gate()
    provider.script(["Half", gate, fault])
    call = server.start_chat("go")
    events = await read_until(call, "text")
    gate.release()
    events += await read_all(call)
    assert failed(events, code).retryable
    assert (text(events), len(provider.requests)) == ("Half", 1)
    completed(await server.chat("more"))
    assert said(provider.requests[-1])[1] == ("assistant", "Half")


async def test_thinking_that_was_shown_is_not_repeated_by_a_retry(start, provider, engine):
    provider.script(Thinking("hm", StreamError(529)))
    failed(await (await start(engine)).chat(), "PROVIDER_OVERLOADED")
    assert len(provider.requests) == 1


async def test_a_message_that_the_provider_rejects_does_not_break_the_session(start, provider):
    server = await start("openai")
    provider.respond = lambda request: HttpError(400, "policy") if b"odd" in request.raw else None
    assert "policy" in failed(await server.chat("odd"), "PROVIDER_REJECTED").message
    completed(await server.chat("plain"))


async def test_an_unreachable_provider_is_named_without_its_urls_secrets(serve, engine):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        server = await serve(engine, provider={"baseUrl": f"http://{address}/v1?token=hush"})
        events = await server.chat()
    assert address in failed(events, "PROVIDER_UNAVAILABLE").message
    assert len(warnings(events)) == 3
    assert "hush" not in str(events)


async def test_the_key_is_in_no_error_or_log(start, provider, engine, caplog):
    caplog.set_level(logging.DEBUG, "golemd_server")
    server, key = await start(engine), provider.key
    provider.script(HttpError(500, f"bad {key}"), HttpError(400, f"bad {key}"))
    events = await server.chat()
    provider.key = "another"
    events += (refused := await server.chat())
    assert "refused the API key" in failed(refused, "PROVIDER_AUTH").message
    assert key not in str(events) + caplog.text


async def test_the_real_providers_key_goes_to_no_other_address(
    serve, provider, engine, monkeypatch
):
    monkeypatch.setenv(f"{engine.upper()}_API_KEY", "for-the-real-one")
    config = provider.config(engine)
    del config["provider"]["apiKey"]
    server = await serve(**config)
    assert "provider.apiKey" in failed(await server.chat(), "PROVIDER_AUTH").message
    provider.key = None
    completed(await server.chat())
    for request in provider.requests + provider.lookups:
        assert not {"authorization", "x-api-key"} & {name.lower() for name in request.headers}


async def test_a_redirect_is_not_followed(start, provider, engine):
    with Provider() as elsewhere:
        provider.script(HttpError(307, headers={"location": f"{elsewhere.url}/v1/messages"}))
        error = failed(await (await start(engine)).chat(), "PROVIDER_REJECTED")
        assert "provider.baseUrl" in error.message
        assert elsewhere.requests == []


def test_a_missing_key_is_one_line_that_says_what_to_do(make_directory, engine):
    directory, variable = make_directory(engine=engine), f"{engine.upper()}_API_KEY"
    with pytest.raises(SetupError, match=f"^[^\n]*set {variable}[^\n]*$"):
        create_engine(EngineSetup(load_directory(directory)))
    (directory / ".env").write_text(f"{variable}=made-up\n")
    assert create_engine(EngineSetup(load_directory(directory))).models


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"provider": {"baseUrl": "localhost:8080"}}, "provider.baseUrl"),
        ({"provider": {"baseUrl": "http://a:b@127.0.0.1:1", "apiKey": "k"}}, "provider.baseUrl"),
        ({"provider": {"apiKey": "two\nlines"}}, "API key"),
        (
            {"provider": {"apiKey": "k"}, "options": {"outputSchemaJson": "{oops"}},
            "outputSchemaJson",
        ),
    ],
)
def test_a_wrong_setting_is_named(make_directory, keys, named):
    with pytest.raises(SetupError, match=named):
        create_engine(EngineSetup(load_directory(make_directory(engine="openai", **keys))))
