import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

from golemd_server.engines.local.weights import find_weights
from golemd_server.errors import SetupError
from tests.engines.local.tiny_model import write_model


class Hub(BaseHTTPRequestHandler):
    """The two calls of Hugging Face's API that a download makes, for one repository."""

    def do_GET(self):
        files, status = self.server.files, 200
        name = self.path.partition("/resolve/main/")[2]
        if self.path == "/api/models/acme/tiny":
            listed = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "acme/tiny", "siblings": listed}).encode()
        elif name in files:
            body = files[name]
            self.server.fetched += [name] * (self.command == "GET")
        else:
            status, body = 404, b""
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(name.encode()).hexdigest())
        self.send_header("X-Repo-Commit", "1" * 40)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_): ...


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.fetched = {}, []
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    huggingface_hub.close_session()


def publish(hub, folder, **changes):
    write_model(folder, **changes)
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}


def go_offline(hub):
    hub.shutdown()
    hub.server_close()


PARTS = ["Q6_K/m-Q6_K-00001-of-00002.gguf", "Q6_K/m-Q6_K-00002-of-00002.gguf"]
MANY = ["mmproj-Q4_K_M.gguf", "m-BF16.gguf", "m-f16.gguf", "m.q4_k_m.gguf", "m-Q2_K.gguf", *PARTS]


@pytest.mark.parametrize(
    ("files", "choice", "fetched"),
    [
        (MANY, "", ["m.q4_k_m.gguf"]),
        (MANY, ":F16", ["m-f16.gguf"]),
        (MANY, ":m-Q2_K.gguf", ["m-Q2_K.gguf"]),
        (MANY, ":q6_k", PARTS),
        (["README.md", "imatrix.gguf", "only.gguf"], "", ["only.gguf"]),
    ],
)
def test_one_gguf_model_is_fetched_and_then_needs_no_network(hub, tmp_path, files, choice, fetched):
    hub.files = {name: name.encode() for name in files}
    path = find_weights(f"acme/tiny{choice}", tmp_path)
    assert hub.fetched == fetched
    assert path.read_text() == fetched[0]
    assert str(path).endswith(fetched[0])
    go_offline(hub)
    assert find_weights(f"acme/tiny{choice}", tmp_path) == path


def test_a_model_that_was_cleared_from_the_cache_is_fetched_again(hub, tmp_path):
    hub.files = {"m.gguf": b"weights"}
    find_weights("acme/tiny", tmp_path)
    shutil.rmtree(tmp_path / "hub")
    assert find_weights("acme/tiny", tmp_path).read_bytes() == b"weights"


def test_safetensors_are_converted_once_for_servers_that_start_together(hub, tmp_path, caplog):
    caplog.set_level("INFO", "golemd_server")
    publish(hub, tmp_path / "source")
    with ThreadPoolExecutor() as pool:
        [path] = set(pool.map(find_weights, ["acme/tiny"] * 3, [tmp_path] * 3))
    assert path.read_bytes().startswith(b"GGUF")
    assert sorted(hub.fetched) == sorted(hub.files)
    go_offline(hub)
    assert find_weights("acme/tiny", tmp_path) == path
    assert caplog.text.count("converting") == 1


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    publish(hub, tmp_path / "source", model_type="gemma3")
    with pytest.raises(SetupError, match=r"acme/tiny.*gemma3.*use a GGUF build"):
        find_weights("acme/tiny", tmp_path)
    assert hub.fetched == ["config.json"]


def test_a_folder_is_converted_again_when_it_changes(tmp_path):
    write_model(tmp_path / "mine")
    first = find_weights("mine", tmp_path)
    assert find_weights("mine", tmp_path) == first
    write_model(tmp_path / "mine", "qwen3")
    assert b"qwen3" in find_weights("mine", tmp_path).read_bytes()


@pytest.mark.parametrize(
    ("model", "files", "cause"),
    [
        ("models/absent.gguf", [], "absent.gguf is neither a GGUF file"),
        ("claude-sonnet-5-6", [], "not a Hugging Face repository"),
        ("acme/absent", [], "answered 404; check the name"),
        ("acme/tiny", ["pytorch_model.bin"], "neither GGUF files nor a safetensors model"),
        ("acme/tiny", ["a.gguf", "b.gguf"], r"owner/name:FILE.*\(a.gguf, b.gguf\)"),
        ("acme/tiny:Q3", ["a.gguf"], r"owner/name:FILE.*\(a.gguf\)"),
    ],
)
def test_a_model_that_cannot_be_found_gets_one_line(hub, tmp_path, model, files, cause):
    hub.files = dict.fromkeys(files, b"x")
    with pytest.raises(SetupError, match=cause) as raised:
        find_weights(model, tmp_path)
    assert "\n" not in str(raised.value)


def test_a_first_start_without_a_network_says_what_to_do(hub, tmp_path):
    go_offline(hub)
    with pytest.raises(SetupError, match="cannot be reached; go online once"):
        find_weights("acme/tiny", tmp_path)
