import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def output(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="session")
def manifests():
    """What kustomize builds, by kind."""
    documents = yaml.safe_load_all(output("kustomize", "build", DEPLOY))
    return {document["kind"]: document for document in documents}


@pytest.fixture(scope="session")
def pod(manifests):
    return manifests["Deployment"]["spec"]["template"]["spec"]


@pytest.fixture(scope="session")
def compose():
    """golemd's service, as Compose itself checks and resolves it."""
    names = "ANTHROPIC_API_KEY", "GOLEMD_TOKEN", "GOLEMD_OPERATOR_TOKEN", "POSTGRES_PASSWORD"
    env = {"PATH": os.environ["PATH"], **{name: f"the-{name}" for name in names}}
    command = "docker-compose", "--env-file", os.devnull, "-f", DEPLOY / "compose.yaml"
    return json.loads(output(*command, "config", "--format", "json", env=env))["services"]["golemd"]
