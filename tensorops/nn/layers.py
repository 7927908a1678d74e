"""Linear, embedding and dropout layers."""

from typing import Any

from tensorops import shapes
from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, UnsupportedError
from tensorops.nn.construction import Initializer, as_bounded, as_count, as_input
from tensorops.nn.module import Module
from tensorops.protocols import Operand, X


class Linear(Module):
    """Computes `x @ weight.T + bias`.

    Args:
        in_features: The size of the last axis of the input.
        out_features: The size of the last axis of the result.
        bias: Whether to add a bias.
        seed: The seed of the initial parameters.

    >>> from tensorops import nn
    >>> nn.Linear(3, 2, seed=0)
    Linear(weight=float32[2, 3], bias=float32[2], in_features=3, out_features=2)
    """

    weight: Any
    bias: Any
    in_features: int
    out_features: int

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, seed: Operand
    ) -> None:
        in_features = as_count("Linear", "in_features", in_features)
        out_features = as_count("Linear", "out_features", out_features)
        initializer, bound = Initializer(seed), in_features**-0.5
        self.weight = initializer.draw_uniform((out_features, in_features), bound)
        self.bias = initializer.draw_uniform(out_features, bound) if bias else None
        self.in_features, self.out_features = in_features, out_features

    def __call__(self, x: X) -> X:
        """Map `x` of shape (..., in_features) to (..., out_features)."""
        return get_ops(self.weight).linear(x, self.weight, self.bias)


class Embedding(Module):
    """Looks up rows of `weight`. A masked-out index gives a masked-out row.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The size of a row.
        padding_idx: The index of a row that starts as zeros and gets no gradient, or None.
        max_norm: Must be None: PyTorch modifies the weight in the forward pass.
        norm_type: Has no effect without `max_norm`.
        scale_grad_by_freq: Must be False.
        sparse: Must be False.
        seed: The seed of the initial parameters.

    Raises:
        IndexError: If `padding_idx` is out of range.
        UnsupportedError: If `max_norm`, `scale_grad_by_freq` or `sparse` is set.
    """

    weight: Any
    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        seed: Operand,
    ) -> None:
        if max_norm is not None or scale_grad_by_freq or sparse:
            raise UnsupportedError(
                "Embedding: max_norm, scale_grad_by_freq and sparse are not supported, got "
                f"max_norm={max_norm}, scale_grad_by_freq={scale_grad_by_freq} and sparse={sparse}"
            )
        row_count = as_count("Embedding", "num_embeddings", num_embeddings)
        width = as_count("Embedding", "embedding_dim", embedding_dim)
        self.weight = Initializer(seed).draw_normal((row_count, width), 1.0)
        if padding_idx is not None:
            padding_idx = shapes.as_int("Embedding", "padding_idx", padding_idx)
            shapes.check_index("Embedding: padding_idx", padding_idx, 0, row_count)
            padding_idx %= row_count
            self.weight[padding_idx] = 0
        self.num_embeddings, self.embedding_dim, self.padding_idx = row_count, width, padding_idx

    def __call__(self, indices: X) -> X:
        """Map integers of any shape to (..., embedding_dim).

        Raises:
            IndexError: If a valid index is negative or too large.
        """
        ops, indices = get_ops(self.weight), as_input("Embedding", indices, self.weight)
        index: Any = ops.reshape(indices, (-1,))
        if not ops.isdtype(index.dtype, "integral"):
            raise DTypeError(f"Embedding: indices must be integers, got {ops.dtype_name(index)}")
        message = "Embedding: an index is negative; mask it with MaskedTensor(x, valid=x >= 0)"
        index = ops.require(index, ops.greater_equal(index, 0), IndexError, message)
        rows = ops.take(self.weight, index, axis=0)
        if self.padding_idx is not None:
            is_padding = ops.equal(index, self.padding_idx)[:, None]
            rows = ops.where(is_padding, ops.stop_gradient(rows), rows)
        result: X = ops.reshape(rows, (*indices.shape, self.weight.shape[1]))
        return result


class Dropout(Module):
    """In training, sets random elements to 0 and divides the others by `1 - p`.

    Args:
        p: The probability of dropping an element.
        inplace: Has no effect: the input is never modified.

    >>> from tensorops import nn
    >>> nn.Dropout(0.5).eval()(ops.ones(2)).tolist()
    [1.0, 1.0]
    """

    p: float

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = as_bounded("Dropout", "p", p, 1)

    def __call__(self, x: X, *, seed: Operand | None = None) -> X:
        """Return `ops.dropout(x, p, seed=seed)` in training, and `x` itself in evaluation.

        Raises:
            ValueError: If `seed` is None in training and `p` is not 0.
        """
        if not needs_dropout(self, self.p, seed):
            return x
        assert seed is not None
        return get_ops(x).dropout(x, self.p, seed=seed)

    def _needs_seed(self) -> bool:
        return self.p > 0


def needs_dropout(module: Module, rate: float, seed: Operand | None) -> bool:
    """Return whether `module` drops elements. Raise if it does and `seed` is None."""
    if module.training and rate and seed is None:
        raise ValueError(
            f"{type(module).__name__}: dropout needs seed= in training; pass a new seed on each "
            "step, or call `model = model.eval()` to evaluate"
        )
    return module.training and rate > 0
