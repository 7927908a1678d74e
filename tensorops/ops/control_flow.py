"""Control flow over trees of plain and masked tensors: `scan`, `cond` and `while_loop`."""

# PyTorch's compiler fails on subscripted annotations that an inner function evaluates.
from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorops import shapes, tree
from tensorops.dtypes import BOOL
from tensorops.errors import DTypeError, MaskError, ShapeError
from tensorops.kernels import Array, MaskedTensorBase, unwrap
from tensorops.kernels.tape import detach
from tensorops.ops.base import OpsBase
from tensorops.ops.control_kernels import Arrays, Function, cond, scan, while_loop
from tensorops.ops.literals import PYTHON_DATA
from tensorops.ops.signatures import Signature, get_signature, list_tensors, pack
from tensorops.ops.spec import op_spec
from tensorops.protocols import Operand, T


def _check_callable(op: str, parameter: str, function: Any) -> None:
    if not callable(function):
        raise DTypeError(f"{op}: {parameter} must be callable, got {type(function).__name__}")


class ControlFlowOps(OpsBase[T]):
    """Loops and branches that compile to the framework's own control flow.

    They take trees whose leaves are tensors, None, or Python numbers, which become 0-d tensors.
    The functions may capture tensors, and must have no side effects.
    """

    _family = "transforms"

    def _find_reference(self, value: Any) -> Array:
        """Return the first native tensor in a tree, or None. It gives Python numbers a device."""
        tensors = [detach(unwrap(x)) for x in tree.leaves(value) if self._is_tensor(x)]
        return tensors[0] if tensors else None

    def _convert_tree(self, op: str, value: Any, like: Array) -> Any:
        """Return a tree with each leaf but None as a tensor."""

        def convert_leaf(leaf: Any) -> Any:
            if leaf is None:
                return None
            item = self._canonicalize_operand(op, leaf)
            return self._to_tensor(op, item, like) if type(item) in PYTHON_DATA else item

        return tree.map(convert_leaf, value)

    def _convert_predicate(self, op: str, subject: str, predicate: Any, like: Array) -> Array:
        """Return `predicate` as a plain 0-d bool tensor."""
        k = self._autodiff.plain
        x = self._to_tensor(op, self._canonicalize_operand(op, predicate), like)
        if x.ndim:
            raise ShapeError(
                f"{op}: {subject} must be a scalar, got shape {shapes.format_shapes(x.shape)}; "
                "reduce it with ops.any or ops.all"
            )
        if k.dtype_of(x).kind != BOOL:
            raise DTypeError(
                f"{op}: {subject} must be bool, got {k.dtype_of(x).name}; compare it with 0"
            )
        if not isinstance(x, MaskedTensorBase):
            return x
        summary = f"{op}: {subject} is masked out; give it a default with .filled(False)"
        return k.require(self._autodiff.filled(x, False), x._valid, MaskError, summary)

    def _copy_results(self, signature: Signature, parts: Arrays) -> Any:
        """Return a tree of copies of `parts`, which may alias operands or captured tensors."""
        return signature.unflatten(signature.unpack([self._autodiff.plain.copy(x) for x in parts]))

    @op_spec()
    def scan(
        self,
        fn: Callable[[Any, Any], tuple[Any, Any]],
        init: Any,
        xs: Any,
        /,
        *,
        axis: int = 0,
        reverse: bool = False,
    ) -> tuple[Any, Any]:
        """Apply `fn` to each slice of `xs` in turn, and pass a carry from one call to the next.

        Where `fn` returns a masked-out carry, the previous one stays. So a carry that is computed
        from a masked `xs` skips the padding in both directions, and a plain carry stays plain.

        Args:
            fn: Maps `(carry, x)` to `(carry, y)`, where `x` is `xs` without `axis`. The carry keeps
                the structure, shapes and dtypes of `init`. `y` is a tree, and may be None.
            init: The first carry, a tree.
            xs: A tree of tensors that have one size along `axis`, which may be 0.
            axis: The axis of each tensor in `xs` to iterate over, and of each result to stack on.
            reverse: Whether to iterate from the last index. The results keep the order of `xs`.

        Returns:
            The last carry, and the `y` of each step stacked on `axis`.

        Raises:
            ShapeError: If `xs` has no tensor or several sizes along `axis`, or the carry or `y`
                changes in structure or shape.
            AxisError: If `axis` is out of range for a tensor in `xs` or for a stacked `y`.
            DTypeError: If `fn` does not return a pair, or the carry or `y` changes in dtype.

        >>> xs = MaskedTensor(ops.asarray([1, 2, 99, 4]), valid=[1, 1, 0, 1])
        >>> total, sums = ops.scan(lambda total, x: (total + x, total + x), 0, xs)
        >>> total.tolist(), sums.tolist()
        (7, [1, 3, None, 7])
        """
        op, k = "scan", self._get_transform_kernels()
        _check_callable(op, "fn", fn)
        axis = shapes.as_int(op, "axis", axis)
        if type(reverse) is not bool:
            raise DTypeError(f"scan: reverse must be a bool, got {type(reverse).__name__}")
        like = self._find_reference((xs, init))
        init, xs = self._convert_tree(op, (init, xs), like)
        inputs = [self._move_axis_first(x, axis) for x in list_tensors(xs)]
        if not inputs or any([x.shape[0] != inputs[0].shape[0] for x in inputs]):
            lengths = [x.shape[0] for x in inputs]
            raise ShapeError(
                f"scan: xs must hold tensors of one size along axis={axis}, got sizes {lengths}"
            )
        carry_signature, x_signature = get_signature(k, init), get_signature(k, xs)
        y_signatures: list[Signature] = []

        def step(carry_parts: Arrays, x_parts: Arrays) -> tuple[Arrays, Arrays]:
            previous = carry_signature.unpack(carry_parts)
            result = fn(
                carry_signature.unflatten(previous),
                x_signature.unflatten(x_signature.unpack(x_parts)),
            )
            if not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise DTypeError("scan: fn must return a pair (carry, y); y may be None")
            carry, y = self._convert_tree(op, (result[0], result[1]), like)
            updates = carry_signature.match_tensors(k, carry, (op, "init", "the carry from fn"))
            merged = [self._merge_carry(*pair) for pair in zip(previous, updates, strict=True)]
            if not y_signatures:
                y_signatures.append(get_signature(k, y))
            return pack(merged, expand=True), self._pack_outputs(y_signatures[0], y)

        carry, outputs = scan(
            k, step, pack(list_tensors(init), expand=True), pack(inputs, expand=False), reverse
        )
        ys = [self._move_first_axis(y, axis) for y in y_signatures[0].unpack(outputs)]
        return self._copy_results(carry_signature, carry), y_signatures[0].unflatten(ys)

    def _move_axis_first(self, x: Array, axis: int) -> Array:
        """Return `x` with `axis` first. Its mask is expanded along that axis only."""
        if not x.ndim:
            raise ShapeError(
                "scan: xs must hold tensors with at least one axis, got a scalar; "
                "a list is a tree, so convert a list of numbers with ops.asarray"
            )
        m, first = self._autodiff, shapes.as_axis("scan", axis, x.ndim)
        if isinstance(x, MaskedTensorBase):
            x = m.wrap(x._values, m.broadcast_mask(x._valid, first, x._values.shape[first]))
        order = (first, *[other for other in range(x.ndim) if other != first])
        return self._get_kernels(x).permute_dims(x, order) if first else x

    def _move_first_axis(self, y: Array, axis: int) -> Array:
        target = shapes.as_axis("scan: the stacked y", axis, y.ndim)
        order = (*range(1, target + 1), 0, *range(target + 1, y.ndim))
        return self._get_kernels(y).permute_dims(y, order) if target else y

    def _merge_carry(self, previous: Array, update: Array) -> Array:
        """Return `update` where it is valid and `previous` elsewhere; masked if `previous` is."""
        k, m = self._autodiff.plain, self._autodiff
        values = update
        if isinstance(update, MaskedTensorBase):
            values = k.where(update._valid, update._values, unwrap(previous))
        if not isinstance(previous, MaskedTensorBase):
            return values
        return m.wrap(values, k.bitwise_or(previous._valid, m.get_parts(update)[1]))

    def _pack_outputs(self, signature: Signature, y: Any) -> Arrays:
        """Return the native tensors of `y`. Raise unless it matches the `y` of the first step."""
        tensors = signature.match_tensors(self._autodiff.plain, y, ("scan", "y", "a later step"))
        for index, x in enumerate(tensors):
            if isinstance(x, MaskedTensorBase) != signature.leaves[index].is_masked:
                path = signature.format_path("y", index)
                raise MaskError(f"scan: {path} must be masked at every step or at none")
        return pack(tensors, expand=False)

    @op_spec()
    def cond(
        self,
        predicate: Operand,
        true_fn: Callable[..., Any],
        false_fn: Callable[..., Any],
        /,
        *args: Any,
    ) -> Any:
        """Return `true_fn(*args)` if `predicate` is true, and else `false_fn(*args)`.

        Eager code calls both functions, to compare their results as a compiler does. The one that
        is not selected contributes no value, gradient, warning or failed check on values.

        Args:
            predicate: A bool, or a 0-d bool tensor.
            true_fn: Returns a tree.
            false_fn: Returns a tree with the same structure, shapes and dtypes.
            *args: The arguments of both functions. A leaf that is no tensor is passed unchanged.

        Returns:
            The selected result. A tensor is masked if it is masked in either result.

        Raises:
            ShapeError: If `predicate` is not a scalar, or the results differ in structure or shape.
            DTypeError: If `predicate` is not bool, or the results differ in dtype.
            MaskError: If `predicate` is masked out.

        >>> x = ops.asarray([3.0, -4.0])
        >>> ops.cond(ops.sum(x) < 0, ops.negative, ops.positive, x).tolist()
        [-3.0, 4.0]
        """
        op, k, m = "cond", self._get_transform_kernels(), self._autodiff
        _check_callable(op, "true_fn", true_fn)
        _check_callable(op, "false_fn", false_fn)
        like = self._find_reference((args, predicate))
        selector = self._convert_predicate(op, "predicate", predicate, like)
        leaves, structure = tree.flatten(args)
        operands = [self._as_tensor(op, x) for x in leaves if self._is_tensor(x)]
        operand_signature = get_signature(k, operands)
        signatures: list[tuple[str, Signature]] = []
        masked_names: dict[int, Any] = {}  # the axis names of the masked results, by leaf index

        def create_branch(label: str, function: Callable[..., Any]) -> Function:
            def run_branch(parts: Arrays) -> Arrays:
                tensors = iter(operand_signature.unpack(parts))
                call = [next(tensors) if self._is_tensor(x) else x for x in leaves]
                result = self._convert_tree(op, function(*tree.unflatten(structure, call)), like)
                if not signatures:
                    signatures.append((label, get_signature(k, result)))
                first_label, signature = signatures[0]
                results = signature.match_tensors(k, result, (op, first_label, label))
                for index, x in enumerate(results):
                    if isinstance(x, MaskedTensorBase):
                        masked_names[index] = masked_names.get(index) or x._names
                # Each result gets a mask, since that of the other branch may have one.
                return pack([m.wrap(*m.get_parts(x)) for x in results], expand=True)

            return run_branch

        parts = cond(
            k,
            selector,
            create_branch("true_fn(*args)", true_fn),
            create_branch("false_fn(*args)", false_fn),
            pack(operands, expand=False),
        )
        results = [k.copy(values) for values in parts[::2]]
        for index, axis_names in masked_names.items():
            results[index] = m.wrap(results[index], k.copy(parts[2 * index + 1]), axis_names)
        return signatures[0][1].unflatten(results)

    @op_spec()
    def while_loop(
        self, cond_fn: Callable[[Any], Operand], body_fn: Callable[[Any], Any], init: Any, /
    ) -> Any:
        """Replace a carry by `body_fn(carry)` while `cond_fn(carry)` is true, and return it.

        Unlike in `scan`, a masked carry is replaced together with its mask.

        Args:
            cond_fn: Maps the carry to a bool, or a 0-d bool tensor.
            body_fn: Maps the carry to one with the structure, shapes and dtypes of `init`. Its
                result is checked even if the loop has no iteration.
            init: The first carry, a tree.

        Raises:
            ShapeError: If the predicate is not 0-d, or the carry changes in structure or shape.
            DTypeError: If the predicate is not bool, the carry changes in dtype, or a plain tensor
                of `init` becomes masked.
            MaskError: If the predicate is masked out.

        >>> ops.while_loop(lambda x: x < 100, lambda x: x * 2, 3).tolist()
        192
        """
        op, k, m = "while_loop", self._get_transform_kernels(), self._autodiff
        _check_callable(op, "cond_fn", cond_fn)
        _check_callable(op, "body_fn", body_fn)
        like = self._find_reference(init)
        init = self._convert_tree(op, init, like)
        signature = get_signature(k, init)

        def prepend_predicate(parts: Arrays) -> Arrays:
            predicate = cond_fn(signature.unflatten(signature.unpack(parts)))
            return [self._convert_predicate(op, "the result of cond_fn", predicate, like), *parts]

        def run_body(state: Arrays) -> Arrays:
            result = body_fn(signature.unflatten(signature.unpack(state[1:])))
            labels = op, "init", "the result of body_fn"
            tensors = signature.match_tensors(k, self._convert_tree(op, result, like), labels)
            for index, leaf in enumerate(signature.leaves):
                if leaf.is_masked:
                    tensors[index] = m.wrap(*m.get_parts(tensors[index]))
                elif isinstance(tensors[index], MaskedTensorBase):
                    raise DTypeError(
                        f"while_loop: {signature.format_path('init', index)} is plain, but body_fn "
                        "returned a MaskedTensor; wrap it in MaskedTensor, or fill the result"
                    )
            return prepend_predicate(pack(tensors, expand=True))

        state = while_loop(k, run_body, prepend_predicate(pack(list_tensors(init), expand=True)))
        return self._copy_results(signature, state[1:])
