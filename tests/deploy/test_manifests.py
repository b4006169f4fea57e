import copy
import subprocess

import pytest
import yaml

pytestmark = pytest.mark.external


def is_valid(documents, path, *options):
    path.write_text(yaml.safe_dump_all(documents))
    command = ["kubernetes-validate", "--strict", *options, path]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode == 0 and done.stdout.count("passed") == len(documents)


def test_the_manifests_fit_the_oldest_and_newest_kubernetes_schemas(manifests, tmp_path):
    documents, path = list(manifests.values()), tmp_path / "all.yaml"
    assert set(manifests) == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    assert is_valid(documents, path, "-k", "1.30")
    assert is_valid(documents, path)
    misspelt = copy.deepcopy(manifests["Deployment"])
    misspelt["spec"]["template"]["spec"]["containers"][0]["livenesProbe"] = {}
    assert not is_valid([misspelt], path)


def test_the_parts_name_each_other(manifests, pod):
    labels = manifests["Deployment"]["spec"]["template"]["metadata"]["labels"]
    service = manifests["Service"]["spec"]
    assert service["selector"] == labels
    assert manifests["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert service["ports"][0]["targetPort"] in [p["name"] for p in pod["containers"][0]["ports"]]
    assert pod["volumes"][0]["configMap"]["name"] == manifests["ConfigMap"]["metadata"]["name"]


def test_the_grace_periods_fit_the_drain(manifests, pod, compose):
    config = yaml.safe_load(manifests["ConfigMap"]["data"]["golem.yaml"])
    needed = config["drainSeconds"] + 10
    pause = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] >= pause + needed
    assert int(compose["stop_grace_period"].removesuffix("s")) >= needed
