import json
from contextlib import closing

import aiohttp
import gguf
import pytest

from golemd_server.engines.local.convert import convert
from golemd_server.engines.local.llama import LlamaServer
from tests.engines.local.tiny_model import LLAMA3, next_token_logprobs, write_model


@pytest.mark.parametrize(
    ("kind", "scaling"), [("llama", None), ("llama", LLAMA3), ("qwen2", None), ("qwen3", None)]
)
async def test_a_converted_model_predicts_what_the_original_does(tmp_path, kind, scaling):
    weights = write_model(tmp_path, kind, rope_scaling=scaling)
    convert(tmp_path, tmp_path / "model.gguf")
    tokens = list(b"The quick brown fox jumps")
    expected = next_token_logprobs(weights, tokens, llama3=bool(scaling))
    with closing(LlamaServer(tmp_path / "model.gguf", 256)) as server:
        async with aiohttp.request(
            "POST",
            f"{server.url}/completion",
            headers={"Authorization": f"Bearer {server.key}"},
            json={"prompt": tokens, "n_predict": 1, "n_probs": 40, "logit_bias": [[65, 100]]},
        ) as response:
            [step] = (await response.json())["completion_probabilities"]
    got = {top["id"]: top["logprob"] for top in step["top_logprobs"]}
    assert len(got) == 40
    assert got == pytest.approx({token: expected[token] for token in got}, abs=0.2)


def test_an_interrupted_conversion_leaves_no_file(tmp_path, monkeypatch):
    write_model(tmp_path / "source")
    (out := tmp_path / "out").mkdir()
    present = []

    def interrupt(*_):
        present.extend(path.name for path in out.iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr(gguf, "quantize", interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert(tmp_path / "source", out / "model.gguf")
    assert (present, list(out.iterdir())) == (["model.partial"], [])


@pytest.mark.parametrize(
    ("changes", "files", "cause"),
    [
        ({"model_type": "gemma3"}, {}, "architecture is gemma3"),
        ({"quantization_config": {"bits": 4}}, {}, "already quantized"),
        ({"rope_scaling": {"type": "yarn"}}, {}, "yarn RoPE"),
        ({}, {"config.json": json.dumps({"model_type": "llama"})}, "lack 'num_attention_heads'"),
        ({}, {"tokenizer.json": json.dumps({"model": {"type": "Unigram"}})}, "tokenizer"),
        ({}, {"model.safetensors": "version https://git-lfs"}, "not a safetensors file"),
    ],
)
def test_a_model_that_would_come_out_wrong_is_refused(tmp_path, changes, files, cause):
    write_model(tmp_path, **changes)
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{cause}.*use a GGUF build"):
        convert(tmp_path, tmp_path / "model.gguf")
    assert not (tmp_path / "model.gguf").exists()
