"""The check behind `make check-proto`, in a small repository of its own."""

import shutil
import subprocess

import pytest

from tests.clients.languages.projects import CLIENTS, shell

pytestmark = pytest.mark.external

ROOT = CLIENTS.parent
STUB = "clients/go/gen/stub.pb.go"
PROTO = "proto/golemd/v1/options.proto"


class Repository:
    def __init__(self, path):
        self.path = path
        shutil.copytree(ROOT / "proto", path / "proto")
        shutil.copy(ROOT / "buf.yaml", path)
        (path / STUB).parent.mkdir(parents=True)
        (path / STUB).write_text("old")
        self.git("init")
        self.commit()

    def git(self, *arguments):
        shell(self.path, "git", "-c", "user.name=test", "-c", "user.email=", *arguments)

    def commit(self):
        self.git("add", ".")
        self.git("commit", "--no-gpg-sign", "-m", "change")

    def replace(self, name, old, new):
        file = self.path / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def complaint(self):
        command = ROOT / "scripts/generate-check", ROOT / ".tools/generate/bin/buf"
        done = subprocess.run(command, cwd=self.path, capture_output=True, text=True)
        return done.stdout + done.stderr if done.returncode else None


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_stale_and_untracked_output_is_named(repository):
    assert repository.complaint() is None
    repository.replace(STUB, "old", "new")
    (repository.path / "clients/go/gen/more.pb.go").touch()

    complaint = repository.complaint()
    assert STUB in complaint
    assert "more.pb.go" in complaint


@pytest.mark.parametrize("badly", ["string Mode = 7", "string  mode = 7"], ids=["lint", "format"])
def test_a_badly_written_proto_fails(repository, badly):
    repository.replace(PROTO, "string mode = 7", badly)
    assert "options.proto" in repository.complaint()


def test_a_breaking_change_fails_against_the_highest_release(repository):
    repository.git("tag", "v0.9.0")
    repository.replace(PROTO, "string mode = 7", "string mode = 70")
    repository.commit()
    repository.git("tag", "v1.0.0-rc1")
    assert '"mode"' in repository.complaint()

    repository.git("tag", "v0.10.0")
    assert repository.complaint() is None
