import base64

import pytest

from golemd_server import ToolOutput
from golemd_server.engines.model import loop
from tests.engines.model.reading import blocks, completed, failed, prompt_bytes, said, warnings
from tests.harness.events import read_until
from tests.harness.servers import read_all
from tests.provider import Call, Gate, HttpError, Model

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
PDF = b"%PDF-1.4 /Type /Page"


async def upload(server, data, name, media_type=""):
    return (await server.assistant.upload_blob(data, name=name, media_type=media_type)).id


def encoded(data):
    return base64.b64encode(data).decode()


async def test_images_pdfs_and_text_go_in_each_providers_form(start, provider, engine):
    server = await start(engine)
    ids = [
        await upload(server, PNG, "a.png"),
        await upload(server, PDF, "b.pdf"),
        await upload(server, "\ufeffå,b\r\n".encode(), 'c".csv', "Text/CSV; charset=utf-8"),
    ]
    completed(await server.chat("", blob_ids=ids))
    completed(await server.chat("And again?"))
    for sent in provider.requests:
        image, pdf, text = next(m for m in sent.body["messages"] if m["role"] == "user")["content"]
        assert text["text"] == '<file name="c\\".csv">\nå,b\r\n\n</file>'
        if engine == "anthropic":
            assert (image["type"], image["source"]["data"]) == ("image", encoded(PNG))
            assert (pdf["type"], pdf["source"]["data"]) == ("document", encoded(PDF))
        else:
            assert image["image_url"]["url"] == f"data:image/png;base64,{encoded(PNG)}"
            assert pdf["file"]["file_data"] == f"data:application/pdf;base64,{encoded(PDF)}"


async def test_a_file_of_no_known_type_is_read_if_it_is_text(start, provider):
    server = await start()
    completed(await server.chat("", blob_ids=[await upload(server, b"FROM x", "Dockerfile")]))
    assert b"FROM x" in provider.requests[0].raw


@pytest.mark.parametrize(
    ("data", "name", "problem"),
    [
        (b"ELF\0", "program", "application/octet-stream"),
        (b"PK", "a.zip", "application/zip"),
        ("hi".encode("utf-16"), "a.txt", "not UTF-8"),
        (PNG, "a.png", "image/png"),
    ],
)
async def test_a_type_that_the_model_cannot_take_is_a_clear_error(
    start, provider, data, name, problem
):
    provider.models["scripted"] = Model(media=False)
    server = await start()
    events = await server.chat("look", blob_ids=[await upload(server, data, name)])
    message = failed(events, "UNSUPPORTED_ATTACHMENT").message
    assert name in message
    assert problem in message
    completed(await server.chat("never mind"))
    [[(_, seen)]] = map(said, provider.requests)
    assert name in seen
    assert seen.endswith("but not shown]\n\nlook\n\nnever mind")


async def test_an_image_that_the_provider_refuses_costs_no_earlier_one(start, provider):
    server = await start()
    completed(await server.chat("good", blob_ids=[await upload(server, PNG, "a.png")]))
    large = await upload(server, PNG * 20_000, "large.png")
    error = failed(await server.chat("bad", blob_ids=[large]), "UNSUPPORTED_ATTACHMENT")
    assert "5 MB" in error.message
    completed(await server.chat("next"))
    assert len(blocks(provider.requests[-1], "image")) == 1


async def test_a_bad_image_in_a_cancelled_turn_does_not_break_the_session(start, provider, engine):
    server, gate = await start(engine), Gate()
    provider.script(gate)
    call = server.start_chat("look", blob_ids=[await upload(server, PNG, "a.png")])
    await read_until(call, "started")
    await gate.reached
    await server.cancel()
    await read_all(call)
    refusal = HttpError(400, "Could not process image")
    provider.respond = lambda request: refusal if b"base64" in request.raw else "ok"
    events = await server.chat("next")
    completed(events)
    assert "going on without" in warnings(events)[0]
    assert "a.png" in said(provider.requests[-1])[0][1]
    assert not warnings(await server.chat("and next"))


async def test_a_model_without_sight_gets_only_the_names_of_earlier_images(start, provider, engine):
    provider.models["blind"] = Model(media=False)
    server = await start(engine, models={"routine": "blind"})
    completed(await server.chat("look", blob_ids=[await upload(server, PNG, "a.png")]))
    completed(await server.chat("and?", options={"model": "blind"}))
    assert "a.png" in said(provider.requests[-1])[0][1]


async def test_files_that_outgrow_one_request_give_way_to_the_newest(start, provider, monkeypatch):
    monkeypatch.setattr(loop, "MEDIA_BYTES", len(encoded(PNG)) * 2)
    server = await start()
    image = await upload(server, PNG, "a.png")
    for _ in range(3):
        completed(await server.chat("look", blob_ids=[image]))
    large = await upload(server, PNG * 3, "b.png")
    failed(await server.chat("and this", blob_ids=[large]), "UNSUPPORTED_ATTACHMENT")
    completed(await server.chat("fine"))
    assert [len(blocks(sent, "image")) for sent in provider.requests] == [1, 2, 1, 1]


@pytest.mark.parametrize("sighted", [True, False])
async def test_a_tools_image_follows_its_result_hot_or_cold(start, provider, engine, sighted):
    def look():
        return ToolOutput("A screen.", images=(("image/png", PNG),))

    provider.models["scripted"] = Model(media=sighted)
    keys = {"tools": [look], "skipPermissions": True}
    server = await start(engine, **keys)
    provider.script([Call("missing"), Call("look")], "Seen.", "Still.")
    assert completed(await server.chat()).text == "Seen."
    hot = provider.requests[-1]
    assert (encoded(PNG).encode() in hot.raw, b"not shown" in hot.raw) == (sighted, not sighted)
    await server.server.stop()
    completed(await (await start(engine, dir=server.dir, **keys)).chat())
    assert provider.requests[-1].raw.startswith(prompt_bytes(hot))
