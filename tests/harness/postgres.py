"""A real PostgreSQL server on loopback, in a folder of its own."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class PostgresServer:
    def __init__(self, *, synced=False):
        initdb = shutil.which("initdb")
        assert initdb, "PostgreSQL's initdb is not on PATH: .ci/run installs it"
        self._programs = Path(initdb).resolve().parent
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._folder = Path(tempfile.mkdtemp(prefix="golemd-postgres-"))
        self._numbers = itertools.count(1)
        self.port = free_port()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "-A", "trust", "-U", "golemd", "-E", "UTF8", "--no-locale")
        with (self._folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write(f"unix_socket_directories = ''\nfsync = {synced}\n")
        # The superuser needs no password. A role that a test makes does.
        (self._folder / "data/pg_hba.conf").write_text(
            "host all golemd 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "-l", str(self._folder / "log"))

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash: the next start replays the log."""
        self._run("pg_ctl", "stop", "--wait", "-m", mode)

    @property
    def pid(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    def create_database(self, *options):
        name = f"test{next(self._numbers)}"
        self._run(
            "createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "golemd", *options, name
        )
        return f"postgresql://golemd@127.0.0.1:{self.port}/{name}?sslmode=disable"

    def _run(self, program, *args):
        done = subprocess.run(
            [self._programs / program, *args],
            user=self._user,
            cwd=self._folder,
            env={"PGDATA": str(self._folder / "data")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
