"""Writing by index tensors. A masked-out index or value skips its update."""

import typing
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorops import shapes
from tensorops.dtypes import ANY, BOOLEAN, FLOAT, NUMERIC, ORDERED, UINT8, get_real_dtype
from tensorops.errors import ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    Vjp,
    inline_decomposition,
    mask_rule,
    run_kernel,
    unwrap,
    vjp_rule,
)
from tensorops.kernels.accuracy import detach_unselected
from tensorops.kernels.autodiff import pass_through
from tensorops.kernels.basics import get_identity, make_indices, upcast
from tensorops.ops.accumulation import (
    add_in_double,
    expand_index_rank,
    find_last_writers,
    is_safe_to_add,
)
from tensorops.ops.base import OpsBase
from tensorops.ops.indices import (
    Mode,
    apply_indexed,
    check_index_shape,
    convert_index,
    resolve_index,
)
from tensorops.ops.padding import extend
from tensorops.ops.spec import op_spec
from tensorops.protocols import Index, Operand, T, X, update
from tensorops.shapes import as_axis

Reduce = typing.Literal["add", "set", "mul", "min", "max"]

_REDUCE_DOMAINS = {"add": NUMERIC, "set": ANY, "mul": NUMERIC, "min": ORDERED, "max": ORDERED}


@inline_decomposition
def combine_updates(
    k: Kernels, op: str, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
) -> Array:
    """Run "scatter" or "select_assign" with accurate sums and exact zeros in gradients."""
    kernel, count = partial(run_kernel, k, op), values.shape[axis]
    if 0 in x.shape or count == 0:
        return kernel(x, index, values, axis, reduce, donate)
    is_floating = k.dtype_of(x).kind >= FLOAT
    if reduce == "add" and is_floating and not is_safe_to_add(k, x, index, values, axis):
        return add_in_double(k, op, x, index, values, axis, donate)
    if reduce == "mul" and (k.tracks_gradient(x) or k.tracks_gradient(values)):
        return k.multiply(x, _collect_products(k, kernel, x, index, values, axis))
    if reduce in ("min", "max") and (k.tracks_gradient(x) or k.tracks_gradient(values)):
        constants = k.stop_gradient(x), index, k.stop_gradient(values)
        extremes = kernel(*constants, axis, reduce, False)
        selected_values = k.take_along_axis(
            extremes, expand_index_rank(k, x, index, axis), axis=axis
        )
        x = detach_unselected(k, x, extremes)
        values = detach_unselected(k, values, selected_values)
    return kernel(x, index, values, axis, reduce, donate)


def _collect_products(
    k: Kernels, kernel: Callable[..., Array], x: Array, index: Array, values: Array, axis: int
) -> Array:
    """Return the product of the values that each element gets, differentiated through sums.

    JAX cannot differentiate a scatter that multiplies, nor PyTorch a complex one.
    """

    def combine(terms: Array, reduce: str) -> Array:
        start = k.full_like(x, int(reduce == "mul"), k.dtype_of(terms))
        return kernel(start, index, terms, axis, reduce, False)

    # One zero factor is kept out of the product, and the others enter as ratios that equal 1.
    constants = k.stop_gradient(values)
    is_zero, is_regular = constants == 0, (constants != 0) & k.isfinite(constants)
    zero_count = combine(k.cast(is_zero, k.index_dtype), "add")
    factors = k.fill(values, is_regular, 1)
    constant_factors = k.fill(constants, is_regular, 1)
    ratios = k.exp(combine(k.divide(factors - constant_factors, constant_factors), "add"))
    product = ratios * combine(k.fill(constants, ~is_zero, 1), "mul")
    single_zero = k.fill(combine(k.fill(values, is_zero, 0), "add"), zero_count == 1, 0)
    return k.where(zero_count == 0, product, product * single_zero)


@mask_rule(combine_updates)
def _combine_updates_masked(
    m: MaskedKernels,
    op: str,
    x: Array,
    index: Array,
    values: Array,
    axis: int,
    reduce: str,
    donate: bool,
) -> Array:
    k, size = m.plain, x.shape[axis]
    if isinstance(index, MaskedTensorBase) and (reduce == "set" or size == 0):
        # "set" has no identity element, so skipped updates go to an extra element at the end.
        extended = extend(m, x, axis, 0, 1, 0)
        updated = combine_updates(
            m, op, extended, m.filled(index, size), values, axis, reduce, False
        )
        return m.narrow(updated, axis, 0, size)
    (target, valid), (updates, update_valid) = m.get_parts(x), m.get_parts(values)
    expanded_index = index
    if op == "select_assign":
        expanded_index = m.reshape(index, shapes.make_axis_shape(axis, x.ndim, index.shape[0]))
    positions, target_valid = unwrap(index), valid
    if reduce == "set":
        valid = _scatter_mask(m, valid, expanded_index, update_valid, axis, size, "set")
    else:
        identity = get_identity(k, reduce, target)
        if isinstance(expanded_index, MaskedTensorBase):
            update_valid = update_valid & expanded_index._valid
        if isinstance(expanded_index, MaskedTensorBase) or isinstance(values, MaskedTensorBase):
            updates = k.fill(updates, update_valid, identity)
        if isinstance(x, MaskedTensorBase):
            target = m.filled(x, identity)
            valid = _scatter_mask(m, valid, unwrap(expanded_index), update_valid, axis, size, "max")
    with k.quiet():
        result = combine_updates(k, op, target, positions, updates, axis, reduce, donate)
    if reduce in ("min", "max") and k.tracks_gradient(result):
        # Valid infinities that tie with the fill value must not share their gradient with it.
        tied = (result == identity) & valid
        is_needed = k.any(tied, axis=tuple(range(x.ndim)), keepdims=False)
        operands = result, tied, target, target_valid, positions, updates, update_valid
        result = k.replace_if(is_needed, _make_tie_averager(m, op, axis), result, *operands)
    return m.wrap(result, valid)


def _make_tie_averager(m: MaskedKernels, op: str, axis: int) -> Callable[..., Array]:
    """Return a function that sets each tied element to the mean of its valid contributions."""
    k = m.plain

    def average_ties(result: Array, tied: Array, *update: Array) -> Array:
        target, valid, index, values, update_valid = update

        def scatter_sum(initial: Array, terms: Array) -> Array:
            initial, terms = k.fill(initial, valid, 0), k.fill(terms, update_valid, 0)
            return run_kernel(k, op, initial, index, terms, axis, "add", False)

        count = scatter_sum(
            *[k.full_like(operand, 1, k.dtype_of(operand)) for operand in (target, values)]
        )
        return k.where(tied, scatter_sum(target, values) / k.fill(count, tied, 1), result)

    return average_ties


def _scatter_mask(
    m: MaskedKernels,
    valid: Array,
    index: Array,
    update_valid: Array,
    axis: int,
    size: int,
    reduce: str,
) -> Array:
    """Return the mask `valid` after `update_valid` is scattered into it."""
    k = m.plain
    others = [
        shapes.replace_axis(operand.shape, axis, size) for operand in (valid, index, update_valid)
    ]
    table = k.broadcast_to(k.cast(valid, UINT8), shapes.broadcast("scatter", *others))
    flags = m.broadcast_mask(k.cast(update_valid, UINT8), axis, index.shape[axis])
    return k.cast(k.scatter(table, index, flags, axis, reduce, False), BOOLEAN)


@vjp_rule(Primitives.scatter)
def _scatter_vjp(
    k: Kernels, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
) -> Vjp:
    result = k.scatter(x, index, values, axis, reduce, False)

    def read(table: Array) -> Array:
        return k.take_along_axis(table, index, axis=axis)

    if reduce == "add":
        return result, [pass_through, None, read]
    if reduce == "set":
        last = find_last_writers(k, index, axis, x.shape[axis])
        is_last, zeros = last == make_indices(k, index, axis), k.full_like(index, 0, k.dtype_of(x))
        return result, [
            lambda gradient: k.scatter(gradient, index, zeros, axis, "set", False),
            None,
            lambda gradient: k.fill(read(gradient), is_last, 0),
        ]
    # A minimum or maximum: `combine_updates` differentiates a product through sums.
    is_kept, is_selected = x == result, values == read(result)
    flags = [k.cast(flag, get_real_dtype(k.dtype_of(x))) for flag in (is_kept, is_selected)]
    tie_count = k.scatter(flags[0], index, flags[1], axis, "add", False)
    return result, [
        lambda gradient: k.fill(gradient / tie_count, is_kept, 0),
        None,
        lambda gradient: k.fill(read(gradient / tie_count), is_selected, 0),
    ]


class ScatterOps(OpsBase[T]):
    """Writing by index, with the indices that [reading](#indexing) takes.

    A masked-out index skips its update.
    """

    _family = "indexing"

    def _apply_update(
        self, op: str, operands: tuple[Any, ...], axis: int, reduce: str, mode: str, donate: bool
    ) -> Array:
        self._check_choice(op, "reduce", reduce, tuple(_REDUCE_DOMAINS))
        k, (x, index, values), like = self._canonicalize_operands(op, operands)
        donate = donate and self.kernels.allows_donation()
        x = self._to_domain(op, _REDUCE_DOMAINS[reduce], x, like)
        dtype = self._dtype_info_by_native[x.dtype]
        if reduce != "set":  # bools and half precision combine in a wider dtype
            self._check_writable(op, values, dtype)
            x = upcast(k, x)
        values = self._convert_update(op, values, x)
        axis = as_axis(op, axis, x.ndim)
        index = convert_index(self, op, index, like, axis, x.shape[axis], mode)
        if op == "scatter":
            check_index_shape(op, index.shape, x.shape, axis, expand_input=False)
        elif index.ndim != 1:
            raise ShapeError(
                f"{op}: index must be 1-D, got shape {shapes.format_shapes(index.shape)}"
            )
        count = index.shape[axis if op == "scatter" else 0]
        shapes.check_broadcasts_to(op, values.shape, shapes.replace_axis(x.shape, axis, count))
        sizes = (1,) * (x.ndim - values.ndim) + tuple(values.shape)
        if values.ndim != x.ndim or sizes[axis] != count:
            values = k.broadcast_to(
                k.reshape(values, sizes), shapes.replace_axis(sizes, axis, count)
            )

        def write(index: Array) -> Array:
            return combine_updates(k, op, x, index, values, axis, reduce, donate)

        if donate:  # the check must come before the first write
            index = resolve_index(k, op, index, axis, x.shape[axis], mode == "clip")
            return k.cast(write(index), dtype)
        return k.cast(apply_indexed(k, op, write, x, index, axis, mode == "clip"), dtype)

    @update
    @op_spec()
    def scatter(
        self,
        x: X,
        index: Index,
        values: Operand,
        /,
        *,
        axis: int,
        reduce: Reduce = "add",
        mode: Mode = "raise",
        donate: bool = False,
    ) -> X:
        """Return `x` with `values` combined into the elements that `gather` would read.

        Args:
            x: The tensor to update. The result has its shape and dtype.
            index: Indices into `axis`, of the rank of `x`. The other axes broadcast to `x`.
            values: The updates, which broadcast to the shape of `x` with `axis` sized as in
                `index`.
            axis: The axis to index.
            reduce: "add", "mul", "min" or "max" combines `x` with every update, duplicates
                included; "set" overwrites, and the last duplicate takes effect.
            mode: For an index out of range, "raise" raises `IndexError` and "clip" clips it.
            donate: Whether the result may reuse the memory of `x`, which must not be used again.

        Raises:
            DTypeError: If `values` is of a higher kind than `x`.

        >>> ops.scatter(ops.zeros(2), [1, 1], 3.0, axis=0).tolist()
        [0.0, 6.0]
        """
        return self._apply_update("scatter", (x, index, values), axis, reduce, mode, donate)

    @update
    @op_spec()
    def select_assign(
        self,
        x: X,
        index: Index,
        values: Operand,
        /,
        *,
        axis: int,
        reduce: Reduce = "add",
        mode: Mode = "raise",
        donate: bool = False,
    ) -> X:
        """Return `x` with `values` combined into the slices that `index_select` would read.

        It adds by default; `reduce="set"` assigns.

        Args:
            x: The tensor to update. The result has its shape and dtype.
            index: A vector of indices into `axis`.
            values: The updates, which broadcast to the shape of `x` with `len(index)` on `axis`.
            axis: The axis to index.
            reduce: As in `scatter`.
            mode: For an index out of range, "raise" raises `IndexError` and "clip" clips it.
            donate: Whether the result may reuse the memory of `x`, which must not be used again.

        Raises:
            DTypeError: If `values` is of a higher kind than `x`.

        >>> ops.select_assign(ops.zeros((2, 2)), [1], [[5.0, 6.0]], axis=0).tolist()
        [[0.0, 0.0], [5.0, 6.0]]
        """
        return self._apply_update("select_assign", (x, index, values), axis, reduce, mode, donate)
