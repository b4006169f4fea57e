"""Converts a safetensors model to GGUF, the format that llama.cpp runs."""

import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from golemd_server.engines.local.vocabulary import add_vocabulary

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
_STORED_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}

_Config = dict[str, Any]
_Values = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    load: Callable[[], _Values]

    @property
    def type(self) -> gguf.GGMLQuantizationType:
        """Eight bits for a weight halve the memory, and lose next to nothing."""
        if len(self.shape) == 2 and self.shape[1] % 32 == 0:
            return gguf.GGMLQuantizationType.Q8_0
        return gguf.GGMLQuantizationType.F32


@contextmanager
def add_advice() -> Iterator[None]:
    """Turns whatever is wrong with a model's files into a `ValueError` that says what to do."""
    try:
        yield
    except (ValueError, LookupError, FileNotFoundError) as error:
        cause = f"its files lack {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"it cannot be converted ({cause}); use a GGUF build of it") from error


def read_config(source: Path) -> _Config:
    """Raises `ValueError` unless this config.json is of a model that `convert` can take."""
    config: _Config = json.loads((source / "config.json").read_bytes())
    if (kind := config.get("model_type")) not in _ARCHITECTURES:
        raise ValueError(f"its architecture is {kind}, not one of {', '.join(_ARCHITECTURES)}")
    if config.get("quantization_config"):
        raise ValueError("its weights are already quantized")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope = {"rope_theta": config.get("rope_theta", 10_000), **rope}
    scaling = rope.get("rope_type") or rope.get("type") or "default"
    if scaling != "default" and (kind, scaling) != ("llama", "llama3"):
        raise ValueError(f"it uses {scaling} RoPE scaling")
    heads = config["num_attention_heads"]
    return config | {
        "rope": rope | {"rope_type": scaling},
        "head_dim": config.get("head_dim") or config["hidden_size"] // heads,
        "num_key_value_heads": config.get("num_key_value_heads") or heads,
    }


@add_advice()
def convert(source: Path, target: Path) -> None:
    """`target` appears only once it is whole. One tensor is in memory at a time."""
    config = read_config(source)
    tensors = list(_tensors(source, config))
    unfinished = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(unfinished, config["model_type"])
    try:
        _add_sizes(writer, config)
        add_vocabulary(writer, source, config["vocab_size"])
        for tensor in tensors:
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.type))
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype("f4"), size, tensor.type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            writer.write_tensor_data(gguf.quantize(tensor.load(), tensor.type))
        writer.close()
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
        writer.close()


def _add_sizes(writer: gguf.GGUFWriter, config: _Config) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config["rope"]["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _tensors(source: Path, config: _Config) -> Iterator[_Tensor]:
    architecture = _ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    if not (paths := sorted(source.glob("model*.safetensors"))):
        raise ValueError("it has no model.safetensors")
    for path in paths:
        for stored in _read_safetensors(path):
            if stored.name.endswith("rotary_emb.inv_freq"):
                continue
            name = names.get_name(stored.name, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise ValueError(f"it has an unknown tensor, {stored.name}")
            load = stored.load
            if architecture == gguf.MODEL_ARCH.LLAMA and (".attn_q." in name or ".attn_k." in name):
                load = partial(_interleave, stored, config["head_dim"])
            yield _Tensor(name, stored.shape, load)
    if config["rope"]["rope_type"] == "llama3":
        factors = partial(_llama3_factors, config["rope"], config["head_dim"])
        yield _Tensor("rope_freqs.weight", (config["head_dim"] // 2,), factors)


def _read_safetensors(path: Path) -> Iterator[_Tensor]:
    """The safetensors package cannot give bfloat16 to numpy, and most models are in it."""
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > path.stat().st_size:
            raise ValueError(f"{path.name} is not a safetensors file")
        header = json.loads(file.read(start - 8))
    header.pop("__metadata__", None)

    def load(entry: dict[str, Any]) -> _Values:
        offset, count = start + entry["data_offsets"][0], math.prod(entry["shape"])
        values = np.fromfile(path, _STORED_TYPES[entry["dtype"]], count, offset=offset)
        if entry["dtype"] == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(entry["shape"])

    for name, entry in header.items():
        if entry["dtype"] not in _STORED_TYPES:
            raise ValueError(f"its weights are {entry['dtype']}")
        yield _Tensor(name, tuple(entry["shape"]), partial(load, entry))


def _interleave(tensor: _Tensor, head_size: int) -> _Values:
    """Hugging Face rotates the two halves of a Llama head; llama.cpp rotates neighbours."""
    halves = tensor.load().reshape(-1, 2, head_size // 2, *tensor.shape[1:])
    return halves.swapaxes(1, 2).reshape(tensor.shape)


def _llama3_factors(rope: _Config, head_size: int) -> _Values:
    """By how much Llama 3.1 slows each rotation: not at all if it is fast, fully if slow."""
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    fast = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / ((1 - fast) / rope["factor"] + fast), np.float32)
