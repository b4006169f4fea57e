"""No container engine is needed: the Dockerfile's own commands run in a folder, not as root."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from golemd import Client
from tests.harness.events import eventually
from tests.provider import Gate

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.external, pytest.mark.timeout(300)]


class Image:
    def __init__(self, root):
        self.root, self.workdir = root, root
        self.command, self.env = [], {}
        text = (ROOT / "deploy/Dockerfile").read_text()
        self.steps = re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE)
        self.uid = int(dict(self.steps)["USER"].partition(":")[0])
        as_root = os.geteuid() == 0
        self.user = {"user": self.uid, "group": self.uid, "extra_groups": []} if as_root else {}

    def build(self):
        (self.root / "bin").mkdir()
        (self.root / "bin/python").symlink_to("/usr/bin/python3" if self.user else sys.executable)
        self.env = {"PATH": f"{self.root}/bin:{os.defpath}"}
        for instruction, text in self.steps:
            text = re.sub(r"(?<![\w.])/(?=opt|assistant|source|tmp)", f"{self.root}/", text)
            if instruction == "WORKDIR":
                self.workdir = Path(text)
                self.workdir.mkdir()
            elif instruction == "COPY" and "--from" not in text:
                self._copy(*text.split())
            elif instruction == "RUN":
                self._run(text)
            elif instruction == "ENV":
                text = text.replace("$PATH", self.env["PATH"])
                self.env |= dict(pair.split("=") for pair in text.split())
            elif instruction in ("ENTRYPOINT", "CMD"):
                self.command += json.loads(text)
        shutil.rmtree(self.root / "source")
        (self.root / "tmp").mkdir()

    def _copy(self, *names):
        *sources, target = names
        for source in sources:
            assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
            if (ROOT / source).is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / source, self.workdir / target, ignore=ignore)
            else:
                shutil.copy(ROOT / source, self.workdir / target)

    def _run(self, command):
        if self.user:
            subprocess.run(["chown", "-Rh", f"{self.uid}:{self.uid}", self.root], check=True)
        else:
            command = command.replace(f"-o {self.uid} -g {self.uid}", "")
        settings = {k: v for k, v in os.environ.items() if re.match("PIP_|SSL_|HTTPS?_PROXY", k)}
        env = {**settings, **self.env, "HOME": str(self.root), "PIP_COMPILE": "0"}
        subprocess.run(command, shell=True, check=True, cwd=self.workdir, env=env, **self.user)

    def seal(self):
        """Make all of it read-only, but for /tmp."""
        subprocess.run(["chmod", "-R", "a-w", self.root], check=True)
        (self.root / "tmp").chmod(0o1777)


@pytest.fixture
def image():
    with tempfile.TemporaryDirectory(prefix="golemd-image-") as folder:
        image = Image(Path(folder))
        image.build()
        yield image


async def succeeds(*words, **options):
    process = await asyncio.create_subprocess_exec(*words, **options)
    return await process.wait() == 0


async def test_the_image_installs_serves_answers_its_probes_and_drains(
    image, manifests, pod, compose, postgres, provider, cleanup
):
    assert image.uid == pod["securityContext"]["runAsUser"] != 0
    [container] = pod["containers"]
    assert image.workdir == image.root / container["volumeMounts"][0]["mountPath"].lstrip("/")
    # A mounted ConfigMap hides what the image has there, and its files are links.
    (image.workdir / ".golem").rmdir()
    (image.workdir / "..data").mkdir()
    for name, text in manifests["ConfigMap"]["data"].items():
        (image.workdir / "..data" / name).write_text(text)
        (image.workdir / name).symlink_to(f"..data/{name}")
    image.seal()

    env = {**compose["environment"], **image.env, "DATABASE_URL": postgres.create_database()}
    env |= {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": provider.key}
    inside = {"cwd": image.workdir, "env": env, **image.user}
    ports = re.findall(r"0\.0\.0\.0:(\d+)", " ".join(image.command))
    assert ports == [str(port["containerPort"]) for port in container["ports"]]
    command = [re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", word) for word in image.command]
    server = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, **inside)
    cleanup.push_async_callback(server.communicate)
    cleanup.callback(lambda: server.returncode is None and server.kill())
    banner = (await server.stdout.readuntil(b"/metrics\n")).decode()
    addresses = dict(zip(ports, re.findall(r" on \S*?(127\.0\.0\.1:\d+)", banner), strict=True))

    async def fails(probe):
        settings = container[probe]["grpc"]
        words = "-addr", addresses[str(settings["port"])], "-service", settings.get("service", "")
        timeouts = "-connect-timeout", "20s", "-rpc-timeout", "20s"
        return not await succeeds("grpc-health-probe", *words, *timeouts)

    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        assert not await fails(probe)
    _, *check = compose["healthcheck"]["test"]
    check[-1] = check[-1].replace("127.0.0.1:50052", addresses["50052"])
    assert await succeeds(*check, **inside)
    assert await succeeds("golemd", "doctor", **inside)

    provider.script(["Hel", gate := Gate(), "lo"])
    async with Client(addresses["50051"], api_key=env["GOLEMD_TOKEN"]) as client:
        answer = asyncio.create_task(client.ask("hi", "s"))
        await gate.reached
        server.send_signal(signal.SIGTERM)
        await eventually(lambda: fails("readinessProbe"))
        assert not await fails("livenessProbe")
        gate.release()
        assert await answer == "Hello"
    assert await server.wait() == 0
