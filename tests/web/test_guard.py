from tests.web.doors import token

APP = "https://app.example"
CHAT = {"message": "hi"}


async def status_of(server, path="", method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with server.http.request(method, server.url + path, headers=headers) as response:
        return response.status


async def test_a_page_of_another_origin_can_run_nothing(serve_web):
    server = await serve_web(gateway={"origins": [APP]})
    near = f"{APP}.example", f"{APP}:8443", "http://app.example", "http://127.0.0.1:1"
    for origin in "https://other.example", "null", "", *near:
        async with server.post("Chat", CHAT, headers={"origin": origin}) as response:
            assert response.status == 403
            assert "access-control-allow-origin" not in response.headers
            assert "gateway.origins" in (await response.json())["message"]
        for method in "GET", "OPTIONS":
            assert await status_of(server, method=method, origin=origin) == 403
    assert await server.history() == []
    assert (await server.call("Chat", CHAT, headers={"origin": server.origin}))[0] == 200


async def test_another_site_may_link_to_the_console_but_not_load_from_it(serve_web):
    server = await serve_web()
    for site in "cross-site", "same-site":
        assert await status_of(server, sec_fetch_site=site, sec_fetch_dest="document") == 200
        for path, kind in ("", "iframe"), ("console.js", "script"), ("icon.svg", "image"):
            assert await status_of(server, path, sec_fetch_site=site, sec_fetch_dest=kind) == 403


async def test_a_configured_origin_may_call_and_read_refusals(serve_web, http):
    server = await serve_web(gateway={"origins": ["HTTPS://App.example:443/"], "token": "t"})
    headers = {"origin": APP, "sec-fetch-site": "cross-site"}
    asking = headers | {"access-control-request-headers": "authorization,content-type"}
    async with http.options(f"{server.url}golemd.v1.AssistantService/Chat", headers=asking) as ask:
        assert ask.status == 204
        assert ask.headers["access-control-allow-headers"] == "authorization,content-type"
    for more, status in ({}, 401), (token("t"), 200):
        async with server.post("GetAssistant", headers=headers | more) as response:
            assert response.status == status
            assert response.headers["access-control-allow-origin"] == APP


async def test_a_foreign_host_is_refused_on_loopback(serve_web):
    server = await serve_web(gateway={"origins": [APP]})
    for host in "other.example", "127.0.0.1.example:80", "localhost.example", "unix:x", "[::1", "":
        assert await status_of(server, host=host) == 403, host
        headers = {"host": host, "origin": f"http://{host}"}
        assert (await server.call("Chat", CHAT, headers=headers))[0] == 403
    assert await server.history() == []
    for host in "LocalHost:8080", "localhost", "127.0.0.1:1", "[::1]:3000", "[::1]", "app.example":
        assert await status_of(server, host=host) == 200, host


async def test_on_every_interface_only_a_token_makes_any_host_safe(serve_web):
    guarded = await serve_web(web="0.0.0.0:0", gateway={"token": "t"})
    assert await status_of(guarded, host="bot.example") == 200
    unguarded = await serve_web(web="0.0.0.0:0", auth="none")
    assert await status_of(unguarded, host="bot.example") == 403


async def test_the_console_has_a_strict_policy_and_is_fetched_again_only_if_changed(serve_web):
    server = await serve_web()
    async with server.http.get(server.url) as response:
        policy, tag = response.headers["content-security-policy"], response.headers["etag"]
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    assert await status_of(server, if_none_match=tag) == 304
    assert await status_of(server, "console.js", if_none_match=tag) == 200
    async with server.http.get(f"{server.url}licenses.txt") as response:
        licences = await response.text()
    for notice in "preact", "markdown-it", "The Connect Authors", "Google Inc.", "END OF TERMS":
        assert notice in licences
