"""Sentence similarity with all-MiniLM-L6-v2, written once for NumPy, PyTorch and JAX.

    pip install "tensorops[examples]"
    python examples/sentence_embeddings.py --backend numpy "A cat sleeps." "A kitten naps."

The weights (90 MB, Apache-2.0, by the Sentence Transformers project) are downloaded on first use.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tensorops import MaskedTensor, Ops, Tensor, available_backends, get_ops

T = TypeVar("T", bound=Tensor)

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, MAX_TOKENS = 6, 12, 256
SENTENCES = [
    "The cat sleeps on the sofa.",
    "A kitten is taking a nap on the couch in the living room.",
    "Interest rates rose again.",
]

# The model. It never mentions padding: the mask of `tokens` propagates through every op.


def embed(weights: Mapping[str, T], tokens: MaskedTensor[T]) -> MaskedTensor[T]:
    """Return a unit vector for each row of token ids; masked out if the row has no token."""
    ops = get_ops(tokens)

    def dense(name: str, x: MaskedTensor[T]) -> MaskedTensor[T]:
        return ops.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: MaskedTensor[T]) -> MaskedTensor[T]:
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return ops.layer_norm(x, scale, shift, eps=1e-12)

    def attend(name: str, x: MaskedTensor[T]) -> MaskedTensor[T]:
        q, k, v = (
            dense(f"{name}.{part}", x).reshape(*tokens.shape, HEADS, -1).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        return ops.attention(q, k, v).swapaxes(1, 2).reshape(x.shape)

    words = ops.index_select(weights["embeddings.word_embeddings.weight"], tokens, axis=0)
    position_embeddings = weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
    x = norm(
        "embeddings",
        words + (position_embeddings + weights["embeddings.token_type_embeddings.weight"][0]),
    )
    for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
        mixed = dense(f"{layer}.attention.output.dense", attend(f"{layer}.attention.self", x))
        x = norm(f"{layer}.attention.output", x + mixed)
        intermediate = ops.gelu(dense(f"{layer}.intermediate.dense", x))
        x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", intermediate))
    pooled = x.mean(1)
    return pooled / pooled.vector_norm(1, keepdims=True)


# Loading.


def fetch_file(model: str, filename: str) -> str:
    """Return the path of one of the model's files, from a directory or the Hugging Face hub."""
    return str(Path(model, filename)) if Path(model).is_dir() else hf_hub_download(model, filename)


def load_weights(ops: Ops[T], model: str = MODEL) -> dict[str, T]:
    """Return the parameters that `embed` uses, on the backend of `ops`."""
    stored = load_file(fetch_file(model, "model.safetensors"))
    unused = ("pooler.", "embeddings.position_ids")
    return {name: ops.asarray(x) for name, x in stored.items() if not name.startswith(unused)}


def tokenize(ops: Ops[T], sentences: Sequence[str], model: str = MODEL) -> MaskedTensor[T]:
    """Return the sentences' token ids as one padded batch."""
    tokenizer = Tokenizer.from_file(fetch_file(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    rows = tokenizer.encode_batch(list(sentences))
    return MaskedTensor.from_sequences([ops.asarray(row.ids) for row in rows])


def main(argv: Sequence[str] | None = None) -> None:
    """Print the cosine similarity of each pair of sentences."""
    parser = argparse.ArgumentParser(description="Print how similar sentences are in meaning.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--backend", choices=available_backends(), default="numpy")
    parser.add_argument("--model", default=MODEL, help="its name on the hub, or a directory")
    args = parser.parse_args(argv)

    ops: Ops[Any] = get_ops(args.backend)
    weights, tokens = load_weights(ops, args.model), tokenize(ops, args.sentences, args.model)
    vectors = embed(weights, tokens)
    for sentence, row in zip(args.sentences, (vectors @ vectors.T).tolist(), strict=True):
        print(*(f"{similarity:6.3f}" for similarity in row), "", sentence)


if __name__ == "__main__":
    main()
