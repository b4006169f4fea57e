"""Tokens, a JWT issuer and a certificate authority for tests."""

import datetime
import ipaddress
import json
import time

import jwt
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec


def bearer(token, **headers):
    named = [(name.replace("_", "-"), value) for name, value in headers.items()]
    return (("authorization", f"Bearer {token}"), *named)


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class Issuer:
    """Signs JWTs, and serves its keys on loopback while it is entered."""

    def __init__(self):
        self.keys = {}
        self.published = []
        self.status = 200
        self.fetches = 0
        self.add_key("first")

    def add_key(self, key_id, key=None, algorithm="ES256"):
        key = key or new_key()
        self.keys[key_id] = key, algorithm
        member = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.published.append({**member, "kid": key_id})

    def config(self, **keys):
        return {"issuer": "https://id.example", "audience": "golemd", "jwks": self.url, **keys}

    def sign(self, key_id="first", **claims):
        usual = {"iss": "https://id.example", "aud": "golemd", "exp": int(time.time()) + 600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, *self.keys[key_id], headers={"kid": key_id})

    async def __aenter__(self):
        async def answer(request):
            self.fetches += 1
            return web.Response(status=self.status, text=json.dumps({"keys": self.published}))

        app = web.Application()
        app.router.add_get("/keys", answer)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/keys"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()


class Authority:
    def __init__(self, name="authority"):
        self._key, self._name = new_key(), _name(name)
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, None), 30)

    def issue(self, days=30):
        """A certificate for this machine and its private key, in PEM."""
        key = new_key()
        hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        cert = self._sign(_name("localhost"), key, x509.SubjectAlternativeName(hosts), days)
        secret = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        return cert, secret

    def install(self, folder, days=30):
        """Write a server's files, and return the `tls` section that names them."""
        folder.mkdir(exist_ok=True)
        for name, data in zip(("tls.crt", "tls.key"), self.issue(days), strict=True):
            (folder / name).write_bytes(data)
        return {"cert": str(folder / "tls.crt"), "key": str(folder / "tls.key")}

    def _sign(self, subject, key, extension, days):
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=30),
            not_valid_after=now + datetime.timedelta(days=days),
        ).add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(pem.Encoding.PEM)


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
