"""Installs each package into a fresh project, with the commands that its README gives.

A project gets the package's examples and the programs in the folder named for its language.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.harness.running import running

HERE = Path(__file__).parent
CLIENTS = HERE.parents[2] / "clients"


def shell(directory, *command):
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"


class Project:
    def __init__(self, directory):
        self.dir = directory

    def start(self, program, *arguments, **env):
        return running(
            *self.command(program),
            *arguments,
            cwd=self.dir,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            limit=2**23,
        )

    async def run(self, program, *arguments, succeeds=True, **env):
        """Returns what the program printed: to stdout, or if it is to fail, to stderr."""
        async with self.start(program, *arguments, **env) as process:
            out, err = (data.decode() for data in await process.communicate())
        assert (process.returncode == 0) == succeeds, out + err
        return out if succeeds else err


class TypeScript(Project):
    def install(self):
        package = CLIENTS / "typescript"
        tools = json.loads((package / "package.json").read_text())["devDependencies"]
        shutil.copytree(HERE / "typescript", self.dir)
        for example in package.glob("examples/*.ts"):
            shutil.copy(example, self.dir)
        (self.dir / "package.json").write_text('{"type": "module"}')
        shell(package, "npm", "pack", "--pack-destination", self.dir)
        wanted = [f"{name}@{tools[name]}" for name in ("typescript", "@types/node")]
        wanted += self.dir.glob("golemd-*.tgz")
        shell(self.dir, "npm", "install", "--prefer-offline", "--no-audit", *wanted)
        shell(self.dir, "node_modules/.bin/tsc")

    def command(self, program):
        return "node", f"dist/{program}.js"


class Go(Project):
    def install(self):
        package = CLIENTS / "go"
        shutil.copytree(HERE / "go", self.dir)
        shutil.copytree(package / "examples", self.dir, dirs_exist_ok=True)
        shell(self.dir, "go", "mod", "init", "fresh")
        shell(self.dir, "go", "mod", "edit", "-replace", f"golemd={package}")
        shell(self.dir, "go", "mod", "tidy")
        shell(self.dir, "go", "build", "-ldflags=-s -w", "-o", "bin/", "./...")

    def command(self, program):
        return (self.dir / "bin" / program,)


class Java(Project):
    def install(self):
        package = CLIENTS / "java"
        shutil.copytree(package / "example", self.dir, ignore=shutil.ignore_patterns("target"))
        shutil.copytree(package / ".mvn", self.dir / ".mvn")
        shutil.copytree(HERE / "java", self.dir / "src/main/java/example", dirs_exist_ok=True)
        shell(package, "mvn", "-B", "-q", "install")
        shell(self.dir, "mvn", "-B", "-q", "compile", "checkstyle:check")

    def command(self, program):
        path = "target/classes:target/dependency/*"
        options = "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8"
        return "java", *options, "-cp", path, f"example.{program.title()}"


LANGUAGES = {"typescript": TypeScript, "go": Go, "java": Java}
