import asyncio
import json
import time

import grpc
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from golemd import v1 as pb
from golemd_server import SetupError
from golemd_server.rpc import jwks
from golemd_server.rpc.jwts import LEEWAY_SECONDS
from golemd_server.testing import ScriptedEngine
from tests.harness.credentials import Issuer, bearer, new_key
from tests.harness.events import eventually, read_until, refused
from tests.harness.servers import read_all


@pytest.fixture
async def issuer():
    async with Issuer() as issuer:
        yield issuer


async def accepts(server, token):
    try:
        await server.stub.GetAssistant(pb.GetAssistantRequest(), metadata=bearer(token))
    except grpc.aio.AioRpcError as error:
        assert error.code() == grpc.StatusCode.UNAUTHENTICATED
        return False
    return True


def chat(server, token, key="s"):
    return server.stub.Chat(pb.ChatRequest(message="hi", session_key=key), metadata=bearer(token))


async def test_jwts_of_each_key_type_work_beside_plain_tokens(serve, issuer):
    issuer.add_key("rsa", rsa.generate_private_key(65537, 2048), "RS256")
    issuer.add_key("ed", ed25519.Ed25519PrivateKey.generate(), "EdDSA")
    server = await serve(auth={"jwt": issuer.config(), "tokens": [{"token": "a.plain.token"}]})
    assert await accepts(server, "a.plain.token")
    for key_id, (key, algorithm) in issuer.keys.items():
        token = issuer.sign(key_id, aud=["other", "golemd"])
        assert await accepts(server, token)
        no_key_id = jwt.encode(
            jwt.decode(token, options={"verify_signature": False}), key, algorithm
        )
        assert await accepts(server, no_key_id)
    assert issuer.fetches == 1


async def test_a_bad_jwt_is_refused_with_its_cause(serve, issuer):
    server = await serve(auth={"jwt": issuer.config(tenantClaim="org", userClaim="sub")})
    good = {"org": "acme", "sub": "ann"}
    assert await accepts(server, issuer.sign(**good))
    claims = jwt.decode(issuer.sign(**good), options={"verify_signature": False})
    first, later = {"kid": "first"}, int(time.time()) + 600
    for cause, token in [
        ("has expired", issuer.sign(**good, exp=1)),
        ("no 'exp' claim", issuer.sign(**good, exp=None)),
        ("not valid yet", issuer.sign(**good, nbf=later)),
        ("another audience", issuer.sign(**good, aud="other")),
        ("no 'aud' claim", issuer.sign(**good, aud=None)),
        ("another issuer", issuer.sign(**good, iss="https://id")),
        ("no 'iss' claim", issuer.sign(**good, iss=None)),
        ("no 'org' claim", issuer.sign(sub="ann")),
        ("no 'sub' claim", issuer.sign(org="acme")),
        ("'sub' claim must be", issuer.sign(org="acme", sub="")),
        ("'org' claim must be", issuer.sign(org="acme\nann", sub="ann")),
        ("'org' claim must be", issuer.sign(org="\ud800", sub="ann")),
        ("'org' claim must be", issuer.sign(org=["acme"], sub="ann")),
        ("not signed by", jwt.encode(claims, new_key(), "ES256", first)),
        ("not signed by", jwt.encode(claims, None, "none", first)),
        ("not signed by", jwt.encode(claims, "k" * 32, "HS256", first)),
        ("not a well-formed JWT", "a.b.c"),
        ("not a well-formed JWT", issuer.sign(**good, exp="soon")),
    ]:
        with refused("UNAUTHENTICATED", "UNAUTHENTICATED") as seen:
            await server.stub.GetAssistant(pb.GetAssistantRequest(), metadata=bearer(token))
        assert cause in seen.message


async def test_a_malformed_key_does_not_hide_the_others(serve, issuer):
    issuer.published[:0] = [{"kty": "RSA", "n": 5}, {"kty": "RSA", "alg": ["RS256", "PS256"]}]
    assert await accepts(await serve(auth={"jwt": issuer.config()}), issuer.sign())


async def test_a_weak_key_signs_nothing(serve, issuer):
    issuer.add_key("weak", rsa.generate_private_key(65537, 1024), "RS256")
    with pytest.warns(jwt.InsecureKeyLengthWarning):
        token = issuer.sign("weak")
    assert not await accepts(await serve(auth={"jwt": issuer.config()}), token)


async def test_claims_give_the_tenant_the_role_and_the_user(serve, issuer):
    names = {
        "tenantClaim": "https://id.example/org",
        "roleClaim": "realm.roles",
        "userClaim": "sub",
    }
    server = await serve(auth={"jwt": issuer.config(**names)})

    def token(*roles, org=7):
        return issuer.sign(sub="ann", realm={"roles": roles}, **{names["tenantClaim"]: org})

    await read_all(chat(server, token("offline", "client"), "ann/1"))
    with refused("PERMISSION_DENIED", "FORBIDDEN"):
        await read_all(chat(server, token("client"), "bob/1"))
    request = pb.GetHistoryRequest(session_key="ann/1")
    for metadata, count in (
        (bearer(token("worker")), 2),
        (bearer(token("client", org=8)), 0),
        (bearer(token("operator", org=None), golemd_tenant="7"), 2),
    ):
        assert len((await server.stub.GetHistory(request, metadata=metadata)).messages) == count
    assert not await accepts(server, token("admin"))
    assert not await accepts(server, token("client", "operator"))


async def test_a_claim_that_the_config_does_not_name_grants_nothing(serve, issuer):
    server = await serve(auth={"jwt": issuer.config()})
    metadata = bearer(issuer.sign(role="operator", tenant="acme"), golemd_tenant="acme")
    with refused("PERMISSION_DENIED", "FORBIDDEN"):
        await server.stub.ListSessions(pb.ListSessionsRequest(), metadata=metadata)


async def test_a_new_key_is_fetched_once_and_unknown_ones_do_not_flood_the_issuer(serve, issuer):
    server = await serve(auth={"jwt": issuer.config()})
    issuer.add_key("second")
    assert all(await asyncio.gather(*(accepts(server, issuer.sign("second")) for _ in range(20))))
    for number in range(20):
        issuer.keys[str(number)] = new_key(), "ES256"
        assert not await accepts(server, issuer.sign(str(number)))
    assert issuer.fetches == 2


async def test_keys_outlast_an_outage_of_the_issuer_but_not_their_withdrawal(
    serve, issuer, monkeypatch, caplog
):
    monkeypatch.setattr(jwks, "REFRESH_SECONDS", 0.02)
    server = await serve(auth={"jwt": issuer.config()})
    issuer.status = 503
    await eventually(lambda: "the last keys stay in use" in caplog.text)
    token = issuer.sign()
    assert await accepts(server, token)

    async def withdrawn():
        return not await accepts(server, token)

    issuer.published.clear()
    issuer.add_key("second")
    issuer.status = 200
    await eventually(withdrawn)


async def test_keys_may_be_a_file(serve, issuer, tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps({"keys": issuer.published}), "utf-8-sig")
    server = await serve(dir=tmp_path, auth={"jwt": issuer.config(jwks="keys.json")})
    assert await accepts(server, issuer.sign())


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"status": 404}, "HTTP status 404"),
        ({"published": None}, 'not JSON with a list of "keys"'),
        ({"published": [{"kty": "oct", "k": "a" * 43}, {"kty": "EC"}]}, "no public signing key"),
        ({"published": ["k" * 2**20]}, "over its limit"),
        ({"url": "keys.json"}, "neither an http"),
    ],
)
async def test_keys_that_cannot_be_used_stop_the_start(serve, issuer, change, problem):
    vars(issuer).update(change)
    with pytest.raises(SetupError, match=rf"auth\.jwt\.jwks .*{problem}"):
        await serve(auth={"jwt": issuer.config()})


async def test_once_a_jwt_expires_its_streams_carry_nothing_more_but_a_chat_finishes(serve, issuer):
    gate = asyncio.Event()
    server = await serve(ScriptedEngine([gate, "late"]), auth={"jwt": issuer.config()})
    token = issuer.sign(exp=int(time.time()) - LEEWAY_SECONDS + 3)
    chatting = chat(server, token)
    watching = server.stub.Watch(pb.WatchRequest(session_key="s"), metadata=bearer(token))
    uploading = server.stub.UploadBlob(metadata=bearer(token))
    await uploading.write(pb.UploadBlobRequest(session_key="s", data=b"early"))
    await read_until(watching, "started")

    async def has_expired():
        return not await accepts(server, token)

    await eventually(has_expired)
    gate.set()
    assert (await read_all(chatting))[-1].completion.text == "late"
    with refused("UNAUTHENTICATED", "UNAUTHENTICATED"):
        await watching.read()
    with refused("UNAUTHENTICATED", "UNAUTHENTICATED"):
        await uploading.write(pb.UploadBlobRequest(data=b"late"))
        await uploading
