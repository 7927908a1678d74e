"""Function transforms: compilation, gradients and mapping."""

# PyTorch's compiler fails on `P.args` if it is evaluated when an inner function is defined.
from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from tensorops import shapes, tree
from tensorops.dtypes import FLOAT, SCALAR_KINDS
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedTensorBase,
    inline_decomposition,
    replace_values,
    unwrap,
)
from tensorops.kernels.runtime import LOOP_STATE
from tensorops.ops.base import OpsBase
from tensorops.ops.padding import extend
from tensorops.ops.spec import op_spec
from tensorops.protocols import T

P = ParamSpec("P")
R = TypeVar("R")


def _take_row(k: Kernels, x: Array, index: int) -> Array:
    return k.reshape(k.narrow(x, 0, index, index + 1), tuple(x.shape[1:]))


@inline_decomposition
def vmap(
    k: Kernels, function: Callable[[list[Array]], list[Array]], inputs: list[Array]
) -> list[Array]:
    """Apply `function` along axis 0 of each input and stack its outputs."""
    length = inputs[0].shape[0]
    if length == 0:  # one call on dummy values gives the outputs' shapes
        with k.quiet():
            outputs = vmap(k, function, [extend(k, x, 0, 0, 1, 1) for x in inputs])
        return [k.narrow(output, 0, 0, 0) for output in outputs]
    LOOP_STATE.depth += 1
    try:
        calls = [function([_take_row(k, x, i) for x in inputs]) for i in range(length)]
    finally:
        LOOP_STATE.depth -= 1
    if any([x.shape for x in call] != [x.shape for x in calls[0]] for call in calls):
        raise ShapeError("vmap: the function's results differ in shape along the batch")
    return [
        k.concat([k.reshape(x, (1, *x.shape)) for x in column], axis=0)
        for column in zip(*calls, strict=True)
    ]


class TransformOps(OpsBase[T], tree.Leaf):
    """Transforms of functions over trees of tensors, as `tensorops.tree` defines them."""

    _family = "transforms"

    def _collect_native_tensors(self, op: str, value: Any, *, expand: bool) -> list[Array]:
        """Return the native tensors in a tree. Raise if any other leaf contains one."""
        parts = []
        for leaf in tree.leaves(value):
            if self._is_tensor(leaf):
                parts += (
                    leaf._flatten(expand=expand)[0]
                    if isinstance(leaf, MaskedTensorBase)
                    else [leaf]
                )
            else:
                tree.check_holds_no_tensor(op, leaf, self._is_tensor)
        return parts

    def _replace_native_tensors(self, value: Any, parts: Sequence[Array]) -> Any:
        """Return the tree `value` with its native tensors replaced by `parts`."""
        replacements = iter(parts)

        def replace_leaf(leaf: Any) -> Any:
            if isinstance(leaf, MaskedTensorBase):
                return leaf._map(lambda _: next(replacements))
            return next(replacements) if self._is_tensor(leaf) else leaf

        return tree.map(replace_leaf, value)

    def _convert_leaves(self, op: str, value: Any) -> Any:
        """Return a tree with each leaf but None as a tensor."""
        return tree.map(lambda x: x if x is None else self._as_tensor(op, x), value)

    @op_spec()
    def jit(self, f: Callable[P, R], /) -> Callable[P, R]:
        """Return `f` compiled; on NumPy, `f` itself.

        Leaves that are not tensors are static: `f` is recompiled when one of them, or one of their
        attributes, changes. Calling `jit` again on the same `f` reuses its programs.

        Args:
            f: The function to compile.

        >>> ops.jit(ops.sum)(ops.ones(3)).tolist()
        3.0
        """
        return self.kernels.jit(f)

    @op_spec()
    def stop_gradient(self, x: R, /) -> R:
        """Return `x` detached, so that no gradient flows through it.

        Args:
            x: A tensor, or a tree of tensors.
        """
        x = tree.map(
            lambda leaf: self._as_tensor("stop_gradient", leaf) if hasattr(leaf, "dtype") else leaf,
            x,
        )
        parts = self._collect_native_tensors("stop_gradient", x, expand=False)
        return self._replace_native_tensors(
            x, [self._autodiff.plain.stop_gradient(part) for part in parts]
        )

    @op_spec()
    def value_and_grad(
        self, f: Callable[P, Any], /, *, argnums: int | Sequence[int] = 0, has_aux: bool = False
    ) -> Callable[P, tuple[Any, Any]]:
        """Return a function that computes `(value, gradient)` of `f`.

        The gradient has the tree structure of the argument at `argnums`, or is a tuple if `argnums`
        is a sequence. Its leaves are plain tensors, 0 at masked-out elements and for the buffers of
        a module.

        Args:
            f: A function that returns a real floating scalar.
            argnums: The index of the positional argument to differentiate, or a sequence of
                indices.
            has_aux: Whether `f` returns a pair `(scalar, aux)`, which is then the value.

        Raises:
            DTypeError: On a call, if a differentiated argument or the result is not real floating.
            ShapeError: On a call, if the result of `f` is not a scalar.
        """
        op, k = "grad", self._autodiff.plain
        positions = shapes.as_ints(op, "argnums", argnums)

        @functools.wraps(f)
        def evaluate(*args: P.args, **kwargs: P.kwargs) -> tuple[Any, Any]:
            if any([not -len(args) <= position < len(args) for position in positions]):
                raise ValueError(
                    f"{op}: argnums={argnums} is out of range for {len(args)} arguments"
                )
            selected = self._convert_leaves(op, [args[position] for position in positions])
            all_leaves, structure = tree.flatten(selected)
            flags = tree.mark_buffers(selected)
            indices = [i for i, x in enumerate(all_leaves) if not (x is None or flags[i])]
            leaves = [all_leaves[index] for index in indices]
            for leaf in leaves:
                self._check_differentiable("an argument", leaf)
            outputs = []

            def compute_objective(inputs: list[Array]) -> tuple[Array, list[Array]]:
                call, call_leaves = list(args), list(all_leaves)
                for index, x in zip(indices, inputs, strict=True):
                    call_leaves[index] = replace_values(all_leaves[index], x)
                for position, arg in zip(
                    positions, tree.unflatten(structure, call_leaves), strict=True
                ):
                    call[position] = arg
                outputs.append(f(*call, **kwargs))  # type: ignore[arg-type]
                objective = self._get_objective(outputs[-1], has_aux)
                return objective, self._collect_native_tensors(op, outputs[-1], expand=False)

            parts, gradients = k.value_and_grad(
                compute_objective, [unwrap(leaf) for leaf in leaves]
            )
            gradient_leaves = [
                k.full_like(unwrap(x), 0, k.dtype_of(unwrap(x))) if flag and x is not None else None
                for x, flag in zip(all_leaves, flags, strict=True)
            ]
            for index, x in zip(indices, gradients, strict=True):
                # A framework may return one tensor for several arguments, or a broadcast view.
                gradient_leaves[index] = k.copy(x)
            gradient = tree.unflatten(structure, gradient_leaves)
            value = self._replace_native_tensors(outputs[-1], parts)
            return value, tuple(gradient) if isinstance(argnums, Sequence) else gradient[0]

        return evaluate

    def _check_differentiable(self, subject: str, x: Array) -> None:
        dtype = self._dtype_info_by_native[x.dtype]
        if dtype.kind != FLOAT:
            raise DTypeError(f"grad: {subject} must be real floating, got {dtype.name}")

    def _get_objective(self, output: Any, has_aux: bool) -> Array:
        if has_aux and not (isinstance(output, (tuple, list)) and len(output) == 2):
            raise DTypeError("grad: with has_aux=True, f must return a pair")
        value = output[0] if has_aux else output
        if not self._is_tensor(value) and type(value) not in SCALAR_KINDS:
            raise DTypeError(f"grad: f must return a tensor, got {type(value).__name__}")
        value = self._as_tensor("grad", value)
        if value.ndim:
            raise ShapeError(
                f"grad: f must return a scalar, got shape {shapes.format_shapes(value.shape)}"
            )
        self._check_differentiable("the result of f", value)
        return self._autodiff.filled(value, 0) if isinstance(value, MaskedTensorBase) else value

    @op_spec()
    def grad(
        self, f: Callable[P, Any], /, *, argnums: int | Sequence[int] = 0, has_aux: bool = False
    ) -> Callable[P, Any]:
        """Return a function that computes the gradient of `f`, as `value_and_grad` does.

        Args:
            f: A function that returns a real floating scalar.
            argnums: The index of the positional argument to differentiate, or a sequence of
                indices.
            has_aux: Whether `f` returns `(scalar, aux)`; the result is then `(gradient, aux)`.
        """
        evaluate = self.value_and_grad(f, argnums=argnums, has_aux=has_aux)

        @functools.wraps(f)
        def differentiate(*args: P.args, **kwargs: P.kwargs) -> Any:
            value, gradient = evaluate(*args, **kwargs)
            return (gradient, value[1]) if has_aux else gradient

        return differentiate

    @op_spec()
    def vmap(
        self, f: Callable[P, R], /, *, in_axes: int | Sequence[int | None] = 0
    ) -> Callable[P, R]:
        """Return a function that applies `f` to each slice and stacks the results on axis 0.

        Args:
            f: The function to vectorize. Keyword arguments are passed to it unmapped.
            in_axes: The axis to map over, or one per positional argument; None leaves one unmapped.

        Raises:
            ShapeError: On a call, if no tensor is mapped or the mapped axes differ in size.
            ValueError: On a call, if the length of `in_axes` differs from the argument count.

        >>> ops.vmap(ops.sum)(ops.asarray([[1, 2], [3, 4]])).tolist()
        [3, 7]
        """

        @functools.wraps(f)
        def apply_batched(*args: P.args, **kwargs: P.kwargs) -> R:
            axes = list(in_axes) if isinstance(in_axes, Sequence) else [in_axes] * len(args)
            if len(axes) != len(args):
                raise ValueError(f"vmap: in_axes has {len(axes)} entries for {len(args)} arguments")
            batches = [
                self._move_batch_axis(arg, axis) for arg, axis in zip(args, axes, strict=True)
            ]
            inputs = self._collect_native_tensors("vmap", batches, expand=True)
            if not inputs or any([x.shape[0] != inputs[0].shape[0] for x in inputs]):
                lengths = [x.shape[0] for x in inputs]
                raise ShapeError(f"vmap: expected mapped axes of one size, got sizes {lengths}")
            outputs: list[Any] = []

            def apply_to_slice(parts: list[Array]) -> list[Array]:
                slices = zip(args, axes, self._replace_native_tensors(batches, parts), strict=True)
                call = [arg if axis is None else piece for arg, axis, piece in slices]
                outputs[:] = [self._convert_leaves("vmap", f(*call, **kwargs))]  # type: ignore[arg-type]
                return self._collect_native_tensors("vmap", outputs, expand=True)

            results = vmap(self._get_transform_kernels(), apply_to_slice, inputs)
            return self._replace_native_tensors(outputs[0], results)

        return apply_batched

    def _move_batch_axis(self, arg: Any, axis: int | None) -> Any:
        """Return an argument of `vmap` with the mapped axis first; None if there is none."""

        def move_axis(x: Any) -> Any:
            if x is None or type(x) in SCALAR_KINDS:
                return x
            x = self._as_tensor("vmap", x)
            first = shapes.as_axis("vmap", axis, x.ndim)
            order = (first, *[other for other in range(x.ndim) if other != first])
            return self._get_kernels(x).permute_dims(x, order)

        return None if axis is None else tree.map(move_axis, arg)
