"""Writes a Hugging Face tokenizer into a GGUF file."""

import json
from pathlib import Path
from typing import Any

import gguf

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way of splitting text by a name, and a wrong one garbles the model.
_SPLITTERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "ByteLevel"): "llama-bpe",
    (_WORDS.replace("DIGITS", r"\p{N}"), "ByteLevel"): "qwen2",
}


def add_vocabulary(writer: gguf.GGUFWriter, source: Path, size: int) -> None:
    """Raises `ValueError` for a tokenizer that it cannot carry over."""
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    splitter = _SPLITTERS.get(_steps(tokenizer.get("pre_tokenizer") or {}))
    if splitter is None or tokenizer["model"].get("type") != "BPE":
        raise ValueError("its tokenizer is not that of SmolLM2, Llama 3, Qwen or GPT-2")

    # Some models have more rows than tokens.
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer.get("added_tokens", []):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(source, load_merges=True, n_vocab=size).add_to_gguf(writer, quiet=True)


def _steps(pre_tokenizer: dict[str, Any]) -> tuple[str, ...]:
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    return tuple(step.get("pattern", {}).get("Regex") or step.get("type") for step in steps)
