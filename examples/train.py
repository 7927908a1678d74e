"""Train one classifier of padded sequences on NumPy, PyTorch and JAX, to the same losses.

    python examples/train.py [--backend numpy jax] [--steps 40] [--eager]

Each backend trains for half of the steps and saves the model, and the next one resumes from that
file. Each sequence is noise with one marked step, whose values encode the class. The model learns
to attend to that step. Padding holds NaN, which reaches no loss, gradient or running statistic.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tensorops
from tensorops import MaskedTensor, Ops, available_backends, get_ops, nn

FEATURES, WIDTH, CLASSES, MAX_LENGTH, LEARNING_RATE = 4, 16, 3, 20, 0.3

type Masked = MaskedTensor[Any]


class Classifier(nn.Module):
    """Pools a sequence by attention, and scores the classes."""

    embed: nn.Linear
    norm: nn.BatchNorm
    query: nn.Linear
    dropout: nn.Dropout
    head: nn.Linear

    def __call__(self, x: Masked, *, seed: Any = None) -> Masked:
        """Return a score per class for each sequence of (batch, time, features)."""
        steps = get_ops(x).gelu(self.norm(self.embed(x).mT).mT)
        pooled = (steps * self.query(steps).softmax(1)).sum(1)
        return self.head(self.dropout(pooled, seed=seed))


def create_model(backend: str) -> Classifier:
    """Return the same untrained model on every backend."""
    return Classifier(
        nn.Linear(FEATURES, WIDTH, bias=False, seed=0),
        nn.BatchNorm(WIDTH),
        nn.Linear(WIDTH, 1, bias=False, seed=1),
        nn.Dropout(0.1),
        nn.Linear(WIDTH, CLASSES, seed=2),
    ).to(backend)


def compute_loss(model: Classifier, x: Masked, labels: Any, seed: Any) -> Any:
    """Return the mean cross-entropy. An empty sequence is masked out, so it is excluded."""
    return get_ops(x).cross_entropy(model(x, seed=seed), labels).mean().filled()


def update_model(model: Classifier, x: Masked, labels: Any, seed: Any) -> tuple[Classifier, Any]:
    """Return the model after one step of gradient descent, and the loss before it."""
    differentiate = get_ops(x).value_and_grad(nn.collect_updates(compute_loss), has_aux=True)
    (loss, model), gradient = differentiate(model, x, labels, seed)
    return model.map_parameters(lambda w, g: w - LEARNING_RATE * g, gradient), loss


def generate_batch(ops: Ops[Any], size: int, seed: int) -> tuple[Masked, Any]:
    """Return sequences of 0 to MAX_LENGTH steps, and their classes."""
    rng = np.random.default_rng(seed)
    lengths, labels = rng.integers(MAX_LENGTH + 1, size=size), rng.integers(CLASSES, size=size)
    values = rng.normal(size=(size, MAX_LENGTH, FEATURES))
    marked = (rng.random(size) * lengths).astype(int)
    values[np.arange(size), marked] = 3 * np.eye(FEATURES)[labels] + 4 * np.eye(FEATURES)[-1]
    values[np.arange(MAX_LENGTH) >= lengths[:, None]] = np.nan
    x = MaskedTensor.from_lengths(ops.asarray(values, dtype="float32"), ops.asarray(lengths))
    return x, ops.asarray(labels)


def train_model(model: Classifier, steps: range, *, eager: bool) -> tuple[Classifier, list[float]]:
    """Return the model after `steps`, and the loss at each."""
    ops, losses = get_ops(model), []
    update = update_model if eager else ops.jit(update_model)
    for step in steps:
        model, loss = update(model, *generate_batch(ops, 64, seed=step), ops.asarray(step))
        losses.append(float(loss))
    return model, losses


def train_and_resume(
    first: str, second: str, step_count: int, *, eager: bool = False
) -> tuple[Classifier, list[float]]:
    """Train on the backend `first`, save the model halfway, and resume on `second`."""
    steps, half = range(step_count), step_count // 2
    model, losses = train_model(create_model(first), steps[:half], eager=eager)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "classifier.safetensors")
        tensorops.save(path, model.state_dict())
        model = create_model(second).replace_state_dict(tensorops.load(path, second))
    model, later_losses = train_model(model, steps[half:], eager=eager)
    return model, losses + later_losses


def compute_accuracy(model: Classifier) -> float:
    """Return the accuracy on new sequences, computed by NumPy."""
    x, labels = generate_batch(get_ops("numpy"), 1000, seed=10**6)
    return float((model.to("numpy").eval()(x).argmax(1) == labels).mean())


def main(argv: Sequence[str] | None = None) -> None:
    """Print a loss curve and an accuracy for each backend and the one that resumes from it."""
    installed = [name for name in ("numpy", "torch", "jax") if name in available_backends()]
    parser = argparse.ArgumentParser(description="Train a classifier of padded sequences.")
    parser.add_argument("--backend", nargs="+", choices=installed, default=installed)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--eager", action="store_true", help="do not compile")
    args = parser.parse_args(argv)

    for first, second in zip(args.backend, args.backend[1:] + args.backend[:1], strict=True):
        model, losses = train_and_resume(first, second, args.steps, eager=args.eager)
        curve = " ".join(f"{loss:.4f}" for loss in losses[:: max(args.steps // 6, 1)])
        print(f"{first:5} -> {second:5}  loss {curve}  accuracy {compute_accuracy(model):.1%}")


if __name__ == "__main__":
    main()
