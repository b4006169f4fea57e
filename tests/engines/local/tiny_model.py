"""A random two-layer model in Hugging Face's format, and its forward pass in plain numpy."""

import json

import numpy as np
from gguf.vocab import bytes_to_unicode

# Only rows of 32 get quantized. Few are, so that rounding cannot hide a mistake.
WIDTH, INNER, HEADS, KV_HEADS, HEAD, LAYERS, VOCABULARY = 48, 32, 4, 2, 20, 2, 264
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def write_model(folder, kind="llama", **changes):
    """Returns the weights, rounded as they are stored."""
    folder.mkdir(parents=True, exist_ok=True)
    head = WIDTH // HEADS if kind == "qwen2" else HEAD
    config = {
        "model_type": kind,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": head,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100.0,
        "vocab_size": VOCABULARY,
        "eos_token_id": 257,
        "bos_token_id": 257,
    }
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel"},
        "added_tokens": [{"id": 257, "content": "<|im_end|>", "special": True}],
        "model": {
            "type": "BPE",
            "vocab": {text: byte for byte, text in bytes_to_unicode().items()} | {"ab": 256},
            "merges": ["a b"],
        },
    }
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))

    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    layer = {
        "input_layernorm.weight": (WIDTH,),
        "post_attention_layernorm.weight": (WIDTH,),
        "self_attn.o_proj.weight": (WIDTH, HEADS * head),
        "mlp.gate_proj.weight": (INNER, WIDTH),
        "mlp.up_proj.weight": (INNER, WIDTH),
        "mlp.down_proj.weight": (WIDTH, INNER),
    }
    for letter, heads in zip("qkv", (HEADS, KV_HEADS, KV_HEADS), strict=True):
        layer[f"self_attn.{letter}_proj.weight"] = (heads * head, WIDTH)
        if kind == "qwen2":
            layer[f"self_attn.{letter}_proj.bias"] = (heads * head,)
        if kind == "qwen3" and letter != "v":
            layer[f"self_attn.{letter}_norm.weight"] = (head,)
    shapes |= {f"model.layers.{n}.{k}": v for n in range(LAYERS) for k, v in layer.items()}

    random, weights, header, data = np.random.default_rng(1), {}, {}, b""
    for name, shape in shapes.items():
        values = (random.normal(0, 0.2, shape) + ("norm" in name)).astype("<f4")
        stored = (values.view("<u4") >> 16).astype("<u2")
        weights[name] = (stored.astype("<u4") << 16).view("<f4")
        offsets = [len(data), len(data) + stored.nbytes]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        data += stored.tobytes()
    encoded = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)
    return weights


def next_token_logprobs(weights, tokens, llama3=False):
    def norm(x, name):
        scale = weights.get(f"{name}.weight")
        return x if scale is None else x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def rotate(x):
        half = x.shape[-1] // 2
        speeds = 100.0 ** -(np.arange(half) / half)
        if llama3:
            speeds = np.interp(32 * speeds / (2 * np.pi), [1, 4], [1 / 8, 1]) * speeds
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(
            1j * np.arange(len(tokens))[:, None, None] * speeds
        )
        return np.concatenate([turned.real, turned.imag], -1)

    x = weights["model.embed_tokens.weight"][tokens]
    for n in range(LAYERS):
        at = f"model.layers.{n}"
        h = norm(x, f"{at}.input_layernorm")
        q, k, v = (
            linear(h, f"{at}.self_attn.{c}_proj").reshape(len(x), n, -1).repeat(HEADS // n, 1)
            for c, n in zip("qkv", (HEADS, KV_HEADS, KV_HEADS), strict=True)
        )
        q, k = rotate(norm(q, f"{at}.self_attn.q_norm")), rotate(norm(k, f"{at}.self_attn.k_norm"))
        scores = np.tril(np.exp(np.einsum("qhd,khd->hqk", q, k) / np.sqrt(q.shape[-1])))
        mixed = np.einsum("hqk,khd->qhd", scores / scores.sum(-1, keepdims=True), v)
        x = x + linear(mixed.reshape(len(x), -1), f"{at}.self_attn.o_proj")
        h = norm(x, f"{at}.post_attention_layernorm")
        gate = linear(h, f"{at}.mlp.gate_proj")
        h = gate / (1 + np.exp(-gate)) * linear(h, f"{at}.mlp.up_proj")
        x = x + linear(h, f"{at}.mlp.down_proj")
    logits = linear(norm(x[-1], "model.norm"), "model.embed_tokens")
    return logits - np.log(np.exp(logits).sum())
