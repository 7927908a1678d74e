"""Speech recognition with wav2vec2-base-960h, written once for NumPy, PyTorch and JAX.

    pip install "tensorops[examples]"
    python examples/speech_recognition.py --backend torch first.wav second.wav

The weights (380 MB, Apache-2.0, by Facebook AI) are downloaded on first use.
"""

import argparse
import itertools
import json
import wave
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import tensorops
from tensorops import MaskedTensor, available_backends, get_ops

MODEL = "facebook/wav2vec2-base-960h"
SAMPLE_RATE, STRIDES, LAYERS, HEADS = 16_000, (5, 2, 2, 2, 2, 2, 2), 12, 12

# The model. It takes a plain or a masked batch, and never mentions the padding of a batch.


def compute_logits(weights: Mapping[str, Any], clips: Any) -> Any:
    """Return letter scores of shape (batch, frames, 32) for `clips` of shape (batch, samples)."""
    ops = get_ops(clips)

    def get_parameters(name: str) -> tuple[Any, Any]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def project(name: str, x: Any) -> Any:
        return ops.linear(x, *get_parameters(name))

    def normalize(name: str, x: Any) -> Any:
        return ops.layer_norm(x, *get_parameters(name))

    def attend(name: str, x: Any) -> Any:
        q, k, v = (
            project(f"{name}.{part}_proj", x).reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)
            for part in "qkv"
        )
        return project(f"{name}.out_proj", ops.attention(q, k, v).swapaxes(1, 2).reshape(x.shape))

    x = ops.layer_norm(clips, eps=1e-7)[:, None]
    for index, stride in enumerate(STRIDES):
        layer = f"feature_extractor.conv_layers.{index}"
        x = ops.conv(x, weights[f"{layer}.conv.weight"], stride=stride)
        if index == 0:
            x = ops.group_norm(x, x.shape[1], *get_parameters(f"{layer}.layer_norm"))
        x = ops.gelu(x)
    x = normalize("feature_projection.layer_norm", x.mT)
    x = project("feature_projection.projection", x)
    embedding = get_parameters("encoder.pos_conv_embed.conv")
    positions = ops.gelu(ops.conv(x.mT, *embedding, padding=[(64, 63)], groups=16))
    x = normalize("encoder.layer_norm", x + positions.mT)
    for layer in (f"encoder.layers.{index}" for index in range(LAYERS)):
        x = normalize(f"{layer}.layer_norm", x + attend(f"{layer}.attention", x))
        hidden = ops.gelu(project(f"{layer}.feed_forward.intermediate_dense", x))
        update = project(f"{layer}.feed_forward.output_dense", hidden)
        x = normalize(f"{layer}.final_layer_norm", x + update)
    return project("lm_head", x)


# Loading and decoding.


def load_weights(backend: str) -> dict[str, Any]:
    """Return the model's parameters on `backend`, with the weight normalization applied."""
    stored = tensorops.load(hf_hub_download(MODEL, "model.safetensors"), backend)
    weights = {name.removeprefix("wav2vec2."): x for name, x in stored.items()}
    name = "encoder.pos_conv_embed.conv.weight"
    magnitude, direction = weights.pop(f"{name}_g"), weights.pop(f"{name}_v")
    norm = get_ops(backend).vector_norm(direction, axis=(0, 1), keepdims=True)
    return {**weights, name: direction * (magnitude / norm)}


def read_clip(path: str) -> np.ndarray[Any, Any]:
    """Return the samples of a mono, 16-bit, 16 kHz WAV file."""
    with wave.open(path) as file:
        if (file.getnchannels(), file.getsampwidth(), file.getframerate()) != (1, 2, SAMPLE_RATE):
            raise ValueError(
                f"{path} must be mono, 16-bit and {SAMPLE_RATE} Hz: {file.getparams()}"
            )
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(2**15)


def decode_logits(logits: MaskedTensor[Any]) -> list[str]:
    """Return each clip's text by greedy CTC decoding: merge repeats, then drop blanks (id 0)."""
    vocabulary = json.loads(Path(hf_hub_download(MODEL, "vocab.json")).read_text())
    letters = {index: letter.replace("|", " ") for letter, index in vocabulary.items()}
    rows = logits.argmax(-1).filled(0).tolist()
    return ["".join(letters[i] for i, _ in itertools.groupby(row) if i).strip() for row in rows]


def main(argv: Sequence[str] | None = None) -> None:
    """Print the transcript of each file."""
    parser = argparse.ArgumentParser(description="Transcribe English speech.")
    parser.add_argument("paths", nargs="+", help="mono, 16-bit, 16 kHz WAV files")
    parser.add_argument("--backend", choices=available_backends(), default="numpy")
    args = parser.parse_args(argv)

    ops = get_ops(args.backend)
    clips = MaskedTensor.from_sequences([ops.asarray(read_clip(path)) for path in args.paths])
    texts = decode_logits(compute_logits(load_weights(args.backend), clips))
    for path, text in zip(args.paths, texts, strict=True):
        print(f"{path}: {text}")


if __name__ == "__main__":
    main()
