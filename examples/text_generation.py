"""Greedy text generation with distilgpt2, written once for NumPy, PyTorch and JAX.

    pip install "tensorops[examples]"
    python examples/text_generation.py --backend jax "The capital of France" "Once"

The weights (350 MB, Apache-2.0, by Hugging Face) are downloaded on first use.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensorops
from tensorops import MaskedTensor, Ops, available_backends, get_ops

MODEL = "distilbert/distilgpt2"
HEAD_SIZE = 64
PROMPTS = ["The capital of France is", "Once upon a time, in a village by the sea,", "Rates"]

Weights = Mapping[str, Any]

# The model. It never mentions padding: the mask of `tokens` propagates through every op.


@dataclass(frozen=True)
class Cache:
    """The state of decoding. Its shapes are fixed, so that a compiled step is reused."""

    layers: list[tuple[Any, Any]]
    """The keys and values of each layer, of shape (batch, head, capacity, HEAD_SIZE)."""
    index: Any
    """The index along the capacity axis of the next token."""
    token_counts: Any
    """The number of tokens that each row has seen, of shape (batch, 1)."""


def create_cache(weights: Weights, batch_size: int, capacity: int) -> Cache:
    """Return an empty cache for `capacity` tokens per row."""
    ops = get_ops(weights)
    layer_count = sum(name.endswith("ln_1.weight") for name in weights)
    shape = (batch_size, weights["wte.weight"].shape[1] // HEAD_SIZE, capacity, HEAD_SIZE)
    layers = [(ops.zeros(shape), ops.zeros(shape)) for _ in range(layer_count)]
    return Cache(layers, ops.asarray(0), ops.zeros((batch_size, 1), dtype=int))


def predict_next(weights: Weights, tokens: Any, cache: Cache) -> tuple[Any, Cache]:
    """Return the logits of the token after `tokens`, and the new cache. `cache` is consumed."""
    ops = get_ops(tokens)
    indices, layers = cache.index + ops.arange(tokens.shape[1]), []

    def project(name: str, x: Any) -> Any:
        return ops.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def normalize(name: str, x: Any) -> Any:
        return ops.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def append(past: Any, new: Any) -> Any:
        return ops.select_assign(past, indices, new, axis=2, reduce="set", mode="clip", donate=True)

    counts = cache.token_counts + ops.cumulative_sum(ops.ones_like(tokens), axis=1)
    x = ops.index_select(weights["wte.weight"], tokens, axis=0)
    x = x + ops.index_select(weights["wpe.weight"], counts - 1, axis=0)
    for number, (keys, values) in enumerate(cache.layers):
        layer = f"h.{number}"
        qkv = project(f"{layer}.attn.c_attn", normalize(f"{layer}.ln_1", x))
        qkv = ops.reshape(qkv, (*tokens.shape, 3, -1, HEAD_SIZE))
        q, k, v = ops.unstack(ops.permute_dims(qkv, (2, 0, 3, 1, 4)))
        layers.append((append(keys, k), append(values, v)))
        heads = ops.attention(q, *layers[-1], causal=True, q_offset=cache.index)
        x = x + project(f"{layer}.attn.c_proj", ops.reshape(ops.swapaxes(heads, 1, 2), x.shape))
        hidden = project(f"{layer}.mlp.c_fc", normalize(f"{layer}.ln_2", x))
        x = x + project(f"{layer}.mlp.c_proj", ops.gelu(hidden, approximate=True))
    logits = ops.linear(normalize("ln_f", x[:, -1]), weights["wte.weight"])
    token_counts = ops.max(counts, axis=1, keepdims=True)
    return logits, Cache(layers, cache.index + tokens.shape[1], token_counts)


def generate(
    weights: Weights, prompts: Any, token_count: int, step: Callable[..., Any] = predict_next
) -> Any:
    """Return the `token_count` greedy tokens after each prompt. `step` may be compiled."""
    ops = get_ops(prompts)
    cache = create_cache(weights, prompts.shape[0], prompts.shape[1] + token_count)
    tokens = [prompts]
    for _ in range(token_count):
        logits, cache = step(weights, tokens[-1], cache)
        tokens.append(ops.argmax(logits, axis=1, keepdims=True))
    return ops.concat(tokens, axis=1)[:, prompts.shape[1] :]


# Loading.


def fetch_file(model: str, filename: str) -> str:
    """Return the path of one of the model's files, from a directory or the Hugging Face hub."""
    return str(Path(model, filename)) if Path(model).is_dir() else hf_hub_download(model, filename)


def load_weights(ops: Ops[Any], model: str = MODEL) -> dict[str, Any]:
    """Return the parameters that `predict_next` uses, on the backend of `ops`."""
    weights = {}
    for name, x in tensorops.load(fetch_file(model, "model.safetensors"), ops.name).items():
        if not name.endswith(".attn.bias"):  # a stored causal mask
            is_transposed = ".c_" in name and x.ndim == 2  # GPT-2 stores (in, out)
            weights[name.removeprefix("transformer.")] = x.T if is_transposed else x
    return weights


def main(argv: Sequence[str] | None = None) -> None:
    """Print each prompt with its continuation."""
    parser = argparse.ArgumentParser(description="Continue prompts with GPT-2.")
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--backend", choices=available_backends(), default="numpy")
    parser.add_argument("--model", default=MODEL, help="its name on the hub, or a directory")
    parser.add_argument("--tokens", type=int, default=20, help="the number of tokens to generate")
    parser.add_argument("--jit", action="store_true", help="compile the decoding step")
    args = parser.parse_args(argv)
    if not all(args.prompts):
        parser.error("a prompt must not be empty")

    ops: Ops[Any] = get_ops(args.backend)
    tokenizer = Tokenizer.from_file(fetch_file(args.model, "tokenizer.json"))
    rows = [ops.asarray(row.ids) for row in tokenizer.encode_batch(args.prompts)]
    prompts = MaskedTensor.from_sequences(rows, side="left")
    step = ops.jit(predict_next) if args.jit else predict_next
    generated = generate(load_weights(ops, args.model), prompts, args.tokens, step)
    for prompt, ids in zip(args.prompts, generated.tolist(), strict=True):
        print(repr(prompt + tokenizer.decode(ids)))


if __name__ == "__main__":
    main()
