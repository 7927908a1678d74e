"""Reading by index tensors. A masked-out index masks out its result."""

from functools import partial
from typing import Any, overload

from tensorops import shapes
from tensorops.dtypes import ANY
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    Vjp,
    inline_decomposition,
    mask_rule,
    unwrap,
    vjp_rule,
)
from tensorops.kernels.tape import SparseGradient
from tensorops.ops.base import OpsBase
from tensorops.ops.indices import (
    Mode,
    apply_indexed,
    check_index_shape,
    convert_index,
    resolve_index,
)
from tensorops.ops.literals import PYTHON_DATA
from tensorops.ops.padding import pad_empty_axes
from tensorops.ops.scatter import combine_updates
from tensorops.ops.spec import op_spec
from tensorops.protocols import DTypeLike, Index, M, T, X, binary
from tensorops.shapes import as_axis, as_optional_axis, as_size


@mask_rule(Primitives.take_along_axis)
def _take_along_axis_masked(m: MaskedKernels, x: Array, index: Array, *, axis: int) -> Array:
    k, (values, valid), positions = m.plain, pad_empty_axes(m, x, (axis,)), unwrap(index)
    if valid.shape[axis] != 1:
        valid = k.take_along_axis(valid, positions, axis=axis)
    if isinstance(index, MaskedTensorBase):
        valid = valid & index._valid
    return m.wrap(k.take_along_axis(values, positions, axis=axis), valid)


@inline_decomposition
def index_select(k: Kernels, x: Array, index: Array, axis: int) -> Array:
    """Select one whole slice per index; the index's axes replace `axis`."""
    if index.ndim == 1:
        return k.take(x, index, axis=axis)
    selected = k.take(x, k.reshape(index, (-1,)), axis=axis)
    return k.reshape(selected, shapes.replace_axis(x.shape, axis, *index.shape))


@mask_rule(index_select)
def _index_select_masked(m: MaskedKernels, x: Array, index: Array, axis: int) -> Array:
    k, (values, valid), positions = m.plain, pad_empty_axes(m, x, (axis,)), unwrap(index)
    if valid.shape[axis] == 1:
        valid = k.reshape(valid, shapes.replace_axis(valid.shape, axis, *(1,) * positions.ndim))
    else:
        valid = index_select(k, valid, positions, axis)
    if isinstance(index, MaskedTensorBase):
        shape = shapes.replace_axis((1,) * values.ndim, axis, *index._valid.shape)
        valid = valid & k.reshape(index._valid, shape)
    return m.wrap(index_select(k, values, positions, axis), valid)


def _add_at(k: Kernels, op: str, index: Array, axis: int, total: Array, values: Array) -> Array:
    return combine_updates(k, op, total, index, values, axis, "add", True)


@vjp_rule(Primitives.take)
def _take_vjp(k: Kernels, x: Array, index: Array, *, axis: int) -> Vjp:
    add_to = partial(_add_at, k, "select_assign", index, axis)
    return k.take(x, index, axis=axis), [lambda gradient: SparseGradient(gradient, add_to)]


@vjp_rule(Primitives.take_along_axis)
def _take_along_axis_vjp(k: Kernels, x: Array, index: Array, *, axis: int) -> Vjp:
    shape, add_to = x.shape, partial(_add_at, k, "scatter", index, axis)

    def pull_back(gradient: Array) -> Array | SparseGradient:
        broadcast_shape = shapes.replace_axis(gradient.shape, axis, shape[axis])
        if broadcast_shape == shape:
            return SparseGradient(gradient, add_to)
        wide = k.upcast_half(gradient)
        return add_to(k.full(broadcast_shape, 0, k.dtype_of(wide), k.device_of(wide)), wide)

    return k.take_along_axis(x, index, axis=axis), [pull_back]


class IndexingOps(OpsBase[T]):
    """Reading by index.

    An index is a list or a tensor of any integer dtype; any other dtype raises `DTypeError`, and an
    incompatible shape `ShapeError`. Negative indices count from the end. A masked-out index gives a
    masked-out result. `mode="clip"` needs no range check, and so no synchronization with the
    device.
    """

    _family = "indexing"

    @binary
    @op_spec(ANY)
    def gather(self, x: X, index: Index, /, *, axis: int = -1, mode: Mode = "raise") -> X:
        """Return one element of `x` per element of `index`.

        Args:
            x: The tensor to read.
            index: Indices into `axis`, of the rank of `x`. The other axes broadcast with `x`.
            axis: The axis to index.
            mode: For an index out of range, "raise" raises `IndexError` and "clip" clips it.

        >>> ops.gather(ops.asarray([[1, 2], [3, 4]]), [[1], [0]], axis=1).tolist()
        [[2], [3]]
        """
        return read_indexed(self, "gather", x, index, axis, mode, slices=False)

    @binary
    @op_spec(ANY)
    def take_along_axis(
        self, x: X, indices: Index, /, *, axis: int = -1, mode: Mode = "raise"
    ) -> X:
        """Return `gather(x, indices)`; this is its name in the Array API standard.

        Args:
            x: The tensor to read.
            indices: Indices into `axis`, of the rank of `x`. The other axes broadcast with `x`.
            axis: The axis to index.
            mode: For an index out of range, "raise" raises `IndexError` and "clip" clips it.
        """
        return read_indexed(self, "take_along_axis", x, indices, axis, mode, slices=False)

    @binary
    @op_spec(ANY)
    def index_select(
        self, x: X, index: Index, /, *, axis: int | None = None, mode: Mode = "raise"
    ) -> X:
        """Return one slice of `x` per element of `index`, whose axes replace `axis`.

        Args:
            x: The tensor to read.
            index: Indices into `axis`, of any shape.
            axis: The axis to index; optional only if `x` is a vector.
            mode: For an index out of range, "raise" raises `IndexError` and "clip" clips it.

        >>> ops.index_select(ops.asarray([[1, 2], [3, 4]]), [1, 1, 0], axis=0).tolist()
        [[3, 4], [3, 4], [1, 2]]
        """
        return read_indexed(self, "index_select", x, index, axis, mode, slices=True)

    @binary
    @op_spec(ANY)
    def take(self, x: X, indices: Index, /, *, axis: int | None = None, mode: Mode = "raise") -> X:
        """Return `index_select(x, indices)`; this is its name in the Array API standard.

        Args:
            x: The tensor to read.
            indices: Indices into `axis`, of any shape.
            axis: The axis to index; optional only if `x` is a vector.
            mode: For an index out of range, "raise" raises `IndexError` and "clip" clips it.
        """
        return read_indexed(self, "take", x, indices, axis, mode, slices=True)

    @overload
    def one_hot(
        self, index: M, num_classes: int, /, *, dtype: DTypeLike = None, mode: Mode = "raise"
    ) -> M: ...
    @overload
    def one_hot(
        self, index: Index, num_classes: int, /, *, dtype: DTypeLike = None, mode: Mode = "raise"
    ) -> T: ...
    @op_spec()
    def one_hot(
        self, index: Index, num_classes: int, /, *, dtype: DTypeLike = None, mode: Mode = "raise"
    ) -> Any:
        """Return the one-hot encoding of `index`, along a new last axis.

        Args:
            index: Class indices, of any shape.
            num_classes: The size of the new axis.
            dtype: The dtype of the result; by default float32.
            mode: For an index out of range, "raise" raises `IndexError` and "clip" clips it.

        >>> ops.one_hot([2, 0], 3).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
        """
        op, plain = "one_hot", self.kernels
        k, (item,), like = self._canonicalize_operands(op, (index,))
        size, axis = as_size(op, "num_classes", num_classes), len(getattr(item, "shape", ()))
        indices = convert_index(self, op, item, like, axis, size, mode)
        self._check_size(op, (*indices.shape, size))
        indices = resolve_index(k, op, indices, axis, size, mode == "clip")
        classes = plain.arange(size, plain.device_of(unwrap(indices)))
        matches = k.equal(k.reshape(indices, (*indices.shape, 1)), classes)
        return k.cast(matches, self._resolve_new_dtype(op, dtype))


def read_indexed(
    ops: OpsBase[Any], op: str, x: Any, index: Any, axis: int | None, mode: str, *, slices: bool
) -> Array:
    """Validate and read whole `slices` as `index_select` does, or elements as `gather` does."""
    k, (item, index), like = ops._canonicalize_operands(op, (x, index))
    x = ops._to_tensor(op, item, like) if type(item) in PYTHON_DATA else item
    dtype, shape = k.dtype_info_by_native[x.dtype], x.shape
    if dtype.name in ops.kernels.storage_dtypes:
        ops._resolve_domain(op, ANY, dtype)
    position = (as_optional_axis if slices else as_axis)(op, axis, len(shape))
    index = convert_index(ops, op, index, like, position, shape[position], mode)
    if not slices and index.shape != shape:
        check_index_shape(op, index.shape, shape, position, expand_input=True)
    elif slices and index.ndim > 1:
        ops._check_size(op, shapes.replace_axis(shape, position, *index.shape))
    # Gradients of duplicate indices accumulate in at least float32.
    is_upcast = dtype.is_half and k.plain.tracks_gradient(unwrap(x))
    source = k.upcast_half(x) if is_upcast else x

    def read(index: Array) -> Array:
        if slices:
            return index_select(k, source, index, position)
        return k.take_along_axis(source, index, axis=position)

    result = apply_indexed(k, op, read, source, index, position, mode == "clip")
    return k.cast(result, dtype) if is_upcast else result
