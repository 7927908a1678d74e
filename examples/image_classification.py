"""ResNet-18 on images of different sizes in one batch, written once for NumPy, PyTorch and JAX.

    pip install "tensorops[examples]"
    python examples/image_classification.py --backend torch portrait.jpg landscape.jpg

The weights (47 MB, Apache-2.0, published by Microsoft) are downloaded on first use.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import tensorops
from tensorops import MaskedTensor, available_backends, get_ops

MODEL = "microsoft/resnet-18"
MAX_SIZE = 320
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

# The model. It takes a plain or a masked batch, and never mentions the padding of a batch.


def compute_logits(weights: Mapping[str, Any], images: Any) -> Any:
    """Return the scores of 1,000 classes for `images` of shape (batch, 3, height, width)."""
    ops = get_ops(images)

    def convolve(name: str, x: Any, stride: int) -> Any:
        kernel = weights[f"{name}.convolution.weight"]
        scale, shift, mean, var = (
            weights[f"{name}.normalization.{key}"]
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        x = ops.conv(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return ops.batch_norm(x, scale, shift, mean=mean, var=var)

    x = ops.relu(convolve("resnet.embedder.embedder", images, 2))
    x = ops.max_pool(x, 3, stride=2, padding=1)
    for index in range(8):
        block = f"resnet.encoder.stages.{index // 2}.layers.{index % 2}"
        stride = 2 if index in (2, 4, 6) else 1
        shortcut = x if stride == 1 else convolve(f"{block}.shortcut", x, stride)
        x = ops.relu(convolve(f"{block}.layer.0", x, stride))
        x = ops.relu(convolve(f"{block}.layer.1", x, 1) + shortcut)
    features = ops.mean(x, axis=(2, 3))
    return ops.linear(features, weights["classifier.1.weight"], weights["classifier.1.bias"])


# Loading.


def load_weights(backend: str) -> dict[str, Any]:
    """Return the model's parameters and running statistics on `backend`."""
    stored = tensorops.load(hf_hub_download(MODEL, "model.safetensors"), backend)
    return {name: x for name, x in stored.items() if not name.endswith("num_batches_tracked")}


def read_image(path: str) -> np.ndarray[Any, Any]:
    """Return normalized pixels of shape (3, height, width), in the file's own aspect ratio."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    image.thumbnail((MAX_SIZE, MAX_SIZE))
    return ((np.asarray(image, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)


def main(argv: Sequence[str] | None = None) -> None:
    """Print the most likely class of each image."""
    parser = argparse.ArgumentParser(description="Classify images.")
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--backend", choices=available_backends(), default="numpy")
    args = parser.parse_args(argv)

    ops = get_ops(args.backend)
    images = MaskedTensor.from_sequences([ops.asarray(read_image(path)) for path in args.paths])
    classes = compute_logits(load_weights(args.backend), images).argmax(1).tolist()
    labels = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())["id2label"]
    for path, index in zip(args.paths, classes, strict=True):
        print(f"{path}: {labels[str(index)]}")


if __name__ == "__main__":
    main()
