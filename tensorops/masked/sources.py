"""The alternative constructors of a masked tensor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tensorops import shapes
from tensorops.dispatch import get_ops
from tensorops.dtypes import INT
from tensorops.errors import DTypeError, MaskError, ShapeError
from tensorops.kernels import MaskedTensorBase, unwrap
from tensorops.kernels.basics import make_indices
from tensorops.kernels.tape import detach
from tensorops.masked.core import MaskedCore, find_ops
from tensorops.masked.host import should_use_host
from tensorops.masked.padding import pad_items
from tensorops.ops.data import check_rounding
from tensorops.ops.foreign import check_no_mask, get_mask
from tensorops.protocols import AnyTensor, Data, Index, T, X

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tensorops.masked.tensor import MaskedTensor

    type Source[X: AnyTensor] = MaskedCore[X] | X | Data


class MaskedSources(MaskedCore[T]):
    """Constructors."""

    __slots__ = ()

    @classmethod
    def _construct(cls, values: Any, valid: Any) -> Any:
        return cls(values, valid=valid)

    @classmethod
    def from_lengths(
        cls, values: "Source[X]", lengths: Index, *, axis: int = 1
    ) -> "MaskedTensor[X]":
        """Return a padded batch in which the first `lengths` steps along `axis` are valid.

        Args:
            values: The padded data. Elements that are already masked out stay so.
            lengths: Integers from 0 to the size of `axis`. Their shape is that of the leading axes
                of `values`, excluding `axis`.
            axis: The padded axis.

        Raises:
            MaskError: `lengths` is masked, or a length is out of range. Compiled code skips the
                range check: there an element is valid where `index < length`.
            ShapeError: The shape of `lengths` does not match, or `axis` is out of range.
            DTypeError: `lengths` has a non-integer dtype.

        >>> MaskedTensor.from_lengths(ops.asarray([[1, 2], [3, 4]]), [2, 1]).tolist()
        [[1, 2], [3, None]]
        """
        op, ops = "from_lengths", find_ops(values, lengths)
        k = ops.kernels
        _, (item, operand), like = ops._canonicalize_operands(op, (values, lengths))
        x = ops._to_tensor(op, item, like)
        axis = shapes.as_axis(op, axis, x.ndim)
        size, batch_shape = x.shape[axis], shapes.replace_axis(x.shape, axis)
        if isinstance(operand, MaskedTensorBase):
            raise MaskError(f"{op}: lengths must be a plain tensor; call lengths.filled(0) first")
        counts = ops._to_tensor(op, operand, like)
        if k.dtype_of(counts).kind != INT and 0 not in counts.shape:
            raise DTypeError(f"{op}: lengths must be integers, not {k.dtype_of(counts).name}")
        if tuple(counts.shape) != batch_shape[: counts.ndim]:
            raise ShapeError(
                f"{op}: lengths of shape {shapes.format_shapes(counts.shape)} do not match "
                f"the leading axes of {shapes.format_shapes(x.shape)}, excluding axis={axis}"
            )
        counts = k.cast(counts, k.index_dtype)
        # Compiled code computes `index < length` for any length: a check would block its export.
        if k.is_concrete(counts) or k.is_lazy:
            counts = k.require(
                counts,
                (counts >= 0) & (counts <= size),
                MaskError,
                f"{op}: a length is out of range",
                lambda length: shapes.describe_index(length, axis, size),
            )
        sizes = (*counts.shape, *(1,) * (len(batch_shape) - counts.ndim))
        ends = k.reshape(counts, (*sizes[:axis], 1, *sizes[axis:]))
        batch = cls._construct(x, k.less(make_indices(k, detach(unwrap(x)), axis), ends))
        check_rounding(ops, op, values, batch)
        return batch

    @classmethod
    def from_sequences(
        cls,
        tensors: "Sequence[Source[X]]",
        *,
        length: int | None = None,
        side: Literal["left", "right"] = "right",
    ) -> "MaskedTensor[X]":
        """Pad tensors of different shapes into one batch; usable as a data loader's `collate_fn`.

        Every axis on which the items differ is padded to its largest size. Gradients flow to the
        items.

        Args:
            tensors: A list or tuple of tensors, or of nested lists, of one rank. They are promoted
                to one dtype, and masked ones keep their masks.
            length: The size to which axis 0 of the items is padded; by default the largest.
            side: Where the padding goes, on every padded axis: "right" is after the values.

        Returns:
            A tensor of shape `(len(tensors), length, ...)` with the padding masked out.

        Raises:
            ShapeError: `tensors` is empty, an item is 0-d or longer than `length`, or the ranks
                differ.
            DTypeError: `tensors` is not a list or tuple, or an item is a tuple of differently
                shaped fields, such as a sequence and its label.
            ValueError: `side` is neither "left" nor "right".

        >>> MaskedTensor.from_sequences([ops.asarray([1, 2]), ops.asarray([3])]).tolist()
        [[1, 2], [3, None]]
        >>> MaskedTensor.from_sequences([[1, 2], [3]], length=3, side="left").tolist()
        [[None, 1, 2], [None, None, 3]]
        >>> MaskedTensor.from_sequences([[[1, 2]], [[3], [4]]]).tolist()
        [[[1, 2], [None, None]], [[3, None], [4, None]]]
        """
        op = "from_sequences"
        if not isinstance(tensors, (list, tuple)):
            raise DTypeError(f"{op}: expected a list of tensors, got {type(tensors).__name__}")
        if side not in ("left", "right"):
            raise ValueError(f"{op}: side must be one of left, right, got {side!r}")
        length = None if length is None else shapes.as_size(op, "length", length)
        for row in tensors:
            if isinstance(row, tuple) and len({getattr(part, "shape", ()) for part in row}) > 1:
                raise DTypeError(
                    f"{op}: a row is a tuple of differently shaped fields, such as a sequence and "
                    "its label; separate them with zip(*rows)"
                )
        ops = find_ops(*tensors)
        _, rows = ops._promote_sequence(op, tensors)
        for operand, row in zip(tensors, rows, strict=True):
            shapes.check_rank(op, row.shape, 1)
            check_rounding(ops, op, operand, row)
        if all([should_use_host(ops, row) for row in rows]):
            host, devices = get_ops("numpy"), [ops.device_of(row) for row in rows]
            batch = pad_items(cls, host, [host.asarray(row) for row in rows], length, side)
            return ops.asarray(batch, device=next(filter(None, devices), None))
        return pad_items(cls, ops, rows, length, side)

    @classmethod
    def from_nan(cls, values: "Source[X]") -> "MaskedTensor[X]":
        """Return `values` with each NaN masked out. Infinities stay valid.

        Args:
            values: A tensor or Python data. Elements that are already masked out stay so.

        >>> MaskedTensor.from_nan(ops.asarray([1.0, ops.nan])).tolist()
        [1.0, None]
        """
        ops = find_ops(values)
        x = ops._as_tensor("from_nan", values)
        check_rounding(ops, "from_nan", values, x)
        return cls._construct(x, ops.logical_not(ops.isnan(x)))

    @classmethod
    def from_numpy_ma(cls, a: Any) -> "MaskedTensor[NDArray[Any]]":
        """Return a `numpy.ma` array as a masked tensor on NumPy.

        Args:
            a: An array whose mask is true at the masked-out elements. A plain array is all valid.

        Raises:
            DTypeError: `a` is not a numeric or bool NumPy array.
        """
        if not isinstance(a, np.ndarray):
            raise DTypeError(f"from_numpy_ma: expected a NumPy array, got {type(a).__name__}")
        mask = get_mask(a)
        if mask is None:
            check_no_mask("from_numpy_ma", a)
        is_masked = mask is not None and mask is not np.ma.nomask and not a.dtype.names
        return cls._construct(np.asarray(a), np.logical_not(mask) if is_masked else None)

    @classmethod
    def from_marray(cls, a: Any) -> "MaskedTensor[Any]":
        """Return an array of the marray library as a masked tensor on the same backend.

        Args:
            a: An `MArray`, whose mask is true at the masked-out elements.

        Raises:
            DTypeError: `a` is not an `MArray`.
        """
        if not _is_marray(a):
            raise DTypeError(f"from_marray: expected an MArray, got {type(a).__name__}")
        return cls._construct(a.data, ~a.mask)

    @classmethod
    def _convert_foreign_masked(cls, x: Any) -> "MaskedTensor[Any] | None":
        if isinstance(x, np.ndarray):
            if type(x) is np.ndarray:
                return None
            if get_mask(x) is not None:  # numpy.ma, and astropy's `Masked`
                return cls.from_numpy_ma(x)
            check_no_mask("tensorops", x)
            return None
        return cls.from_marray(x) if _is_marray(x) else None


def _is_marray(x: Any) -> bool:
    return type(x).__name__ == "MArray"  # the library creates a new class for each namespace
