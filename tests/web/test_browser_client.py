"""The TypeScript client on a page of another site, in Chromium."""

import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from golemd_server import limits
from tests.web.tabs import CONSOLE

pytestmark = pytest.mark.external

CHAT = """async ([url, protocol, size]) => {
  const { Channel, connect } = await import("/golemd.js");
  const client = connect(url, { apiKey: "t", protocol });
  const data = new Uint8Array(size).map((_, index) => index % 251);
  const blob = await client.uploadFile(new File([data], "a.png"), protocol);
  const copy = new Uint8Array(await (await client.downloadFile(blob.id, protocol)).arrayBuffer());
  const channel = await Channel.create(client, protocol);
  await channel.sendMessage("Hello", { blobIds: [blob.id] });
  const reason = (call) => call.catch((error) => error.reason);
  return {
    blob: [blob.mediaType, copy.length, copy.every((byte, index) => byte === data[index])],
    texts: [...channel.conversation.messages.values()].map((message) => message.text),
    serving: await client.isServing(),
    reasons: [
      await reason(client.getSession("none")),
      await reason(connect(url, { protocol }).uploadFile(data, "s")),
    ],
  };
}"""

TRESPASS = """async (url) => {
  const call = `${url}golemd.v1.AssistantService/ResetSession`;
  const json = { method: "POST", body: "{}", headers: { "content-type": "application/json" } };
  const loads = (tag, src) => new Promise((resolve) => document.body.append(
    Object.assign(document.createElement(tag), {
      src, onload: () => resolve(true), onerror: () => resolve(false),
    }),
  ));
  await fetch(call, { ...json, mode: "no-cors" }).catch(() => {});
  await loads("iframe", url);
  return [
    await fetch(call, json).then(() => true, () => false),
    await loads("script", `${url}console.js`),
  ];
}"""


@pytest.fixture(scope="module")
def bundle():
    entry = CONSOLE.parent / "typescript/src/browser.ts"
    command = [CONSOLE / "node_modules/.bin/esbuild", entry, "--bundle", "--format=esm"]
    return subprocess.run(command, check=True, capture_output=True).stdout


@pytest.fixture
async def site(bundle, cleanup):
    """The origin of an empty page, with the client at /golemd.js."""

    async def answer(request):
        if request.path == "/golemd.js":
            return web.Response(body=bundle, content_type="text/javascript")
        return web.Response(text="<body></body>", content_type="text/html")

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    server = await cleanup.enter_async_context(TestServer(app))
    return f"http://127.0.0.1:{server.port}"


async def test_a_configured_site_uploads_and_chats_over_both_protocols(serve_web, site, tabs):
    server = await serve_web(gateway={"origins": [site], "token": "t"})
    tab = await tabs.open(site)
    for protocol, size in ("connect", 2 * limits.MIB), ("grpc-web", 0):
        assert await tab.page.evaluate(CHAT, [server.url, protocol, size]) == {
            "blob": ["image/png", size, True],
            "texts": ["Hello", "Hello"],
            "serving": True,
            "reasons": ["NOT_FOUND", "UNAUTHENTICATED"],
        }


async def test_another_site_cannot_call_load_or_frame(serve_web, site, tabs):
    server = await serve_web()
    await server.chat()
    tab = await tabs.open(site)
    assert await tab.page.evaluate(TRESPASS, server.url) == [False, False]
    assert await tab.page.frames[1].locator("#console").count() == 0
    assert len(await server.history()) == 2
