"""The kernels of `scan`, `cond` and `while_loop`: Python control flow over lists of plain tensors.

Their function arguments validate their own results. A backend overrides them under its compiler.
"""

from collections.abc import Callable
from typing import Any

from tensorops import shapes
from tensorops.errors import ShapeError, UnsupportedError
from tensorops.kernels import Array, Kernels, inline_decomposition
from tensorops.kernels.runtime import LOOP_STATE, suspend_donation
from tensorops.ops.joining import split, stack
from tensorops.ops.padding import extend

Arrays = list[Array]
Function = Callable[[Arrays], Arrays]
Step = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]
"""Maps a carry and one slice of each input to the next carry and one slice of each output."""


def _call(k: Kernels, function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` without donation: its operands may be the caller's, or be needed again."""
    if k.is_compiling():
        return function(*args)
    with suspend_donation():
        return function(*args)


def _dry_run(k: Kernels, function: Function, operands: Arrays) -> None:
    """Call `function` for the checks on shapes and dtypes that tracing it would run."""
    was_dry_run, LOOP_STATE.is_dry_run = LOOP_STATE.is_dry_run, True
    try:
        with k.quiet():
            _call(k, function, operands)
    except ShapeError:
        raise
    except (ArithmeticError, IndexError, ValueError):
        pass  # a check on values, which the predicate may exist to avoid
    finally:
        LOOP_STATE.is_dry_run = was_dry_run


@inline_decomposition
def scan(
    k: Kernels, step: Step, carry: Arrays, inputs: Arrays, reverse: bool
) -> tuple[Arrays, Arrays]:
    """Apply `step` along axis 0 of `inputs`. Return the last carry and the stacked outputs."""
    length = inputs[0].shape[0]
    if length == 0:  # one call on dummy values gives the outputs' shapes
        with k.quiet():
            _, outputs = scan(k, step, carry, [extend(k, x, 0, 0, 1, 1) for x in inputs], False)
        return carry, [k.narrow(output, 0, 0, 0) for output in outputs]
    # The backward pass of one split is linear in `length`; that of a slice per step is quadratic.
    columns = [unstack_rows(k, x) for x in inputs]
    rows: list[Arrays] = []
    for index in range(length - 1, -1, -1) if reverse else range(length):
        carry, outputs = _call(k, step, carry, [column[index] for column in columns])
        rows.append(outputs)
    rows = rows[::-1] if reverse else rows
    return carry, [_stack_broadcast(k, list(column)) for column in zip(*rows, strict=True)]


@inline_decomposition
def unstack_rows(k: Kernels, x: Array) -> Arrays:
    """Return the slices of `x` along axis 0."""
    return [k.reshape(row, tuple(x.shape[1:])) for row in split(k, x, (1,) * x.shape[0], 0)]


def _stack_broadcast(k: Kernels, rows: Arrays) -> Array:
    """Stack `rows` on axis 0. Compact masks may differ in shape from one step to the next."""
    if any([row.shape != rows[0].shape for row in rows]):
        shape = shapes.broadcast("scan", *[row.shape for row in rows])
        rows = [k.broadcast_to(row, shape) for row in rows]
    return stack(k, rows, 0)


@inline_decomposition
def cond(
    k: Kernels, predicate: Array, true_fn: Function, false_fn: Function, operands: Arrays
) -> Arrays:
    """Return the results of the function that the 0-d `predicate` selects."""
    if not k.is_concrete(predicate):
        if_true = _call(k, run_gated, k, predicate, true_fn, operands)
        if_false = _call(k, run_gated, k, ~predicate, false_fn, operands)
        return [k.where(predicate, a, b) for a, b in zip(if_true, if_false, strict=True)]
    if bool(predicate):
        results: Arrays = _call(k, true_fn, operands)
        _dry_run(k, false_fn, operands)
    else:
        _dry_run(k, true_fn, operands)
        results = _call(k, false_fn, operands)
    return results


@inline_decomposition
def run_gated(k: Kernels, is_selected: Array, function: Function, operands: Arrays) -> Arrays:
    """Return `function(operands)`, whose gradient is 0, never NaN, unless `is_selected`."""
    return function(
        [
            k.where(is_selected, x, k.stop_gradient(x)) if k.tracks_gradient(x) else x
            for x in operands
        ]
    )


@inline_decomposition
def read_predicate(k: Kernels, predicate: Array) -> bool:
    """Return the 0-d `predicate`; under `vmap`, whether it is true for any slice."""
    if not k.is_concrete(predicate):
        raise UnsupportedError(
            "while_loop: the result of cond_fn is not known yet (the tensor is traced or lazy)"
        )
    return bool(predicate)


@inline_decomposition
def while_loop(k: Kernels, body: Function, state: Arrays) -> Arrays:
    """Replace `state` by `body(state)` while `state[0]`, a 0-d bool, is true."""
    # A dry run does not iterate, since the loop may not terminate on its values.
    if not read_predicate(k, state[0]) or LOOP_STATE.is_dry_run:
        _dry_run(k, body, state)
        return state
    while True:
        is_mapped = not k.is_concrete(state[0])
        state = cond(k, state[0], body, list, state) if is_mapped else _call(k, body, state)
        if not read_predicate(k, state[0]):
            return state
