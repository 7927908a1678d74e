"""JAX's control flow. Eager calls run the Python loops, since `lax` would compile on every call."""

import functools
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import jax
import jax.numpy as jnp

from tensorops.kernels import Array
from tensorops.ops.control_kernels import Arrays, Function, Step
from tensorops_jax.arrays import JaxArrays, is_staging

_BLOCK_SIZE = 8
"""The most tensors that one eager call joins or splits, since compile time grows with them."""

_Body = Callable[[Arrays, Arrays], Arrays]
"""Maps the captured tensors and the state of a loop to its next state."""


class JaxControlFlow(JaxArrays):
    """Loops and branches."""

    def scan(
        self, step: Step, carry: Arrays, inputs: Arrays, reverse: bool
    ) -> tuple[Arrays, Arrays]:
        if not is_staging():
            return NotImplemented
        return jax.lax.scan(step, carry, inputs, reverse=reverse)

    def unstack_rows(self, x: Array) -> Arrays:
        length = x.shape[0]
        if length <= _BLOCK_SIZE:
            return list(jnp.unstack(x)) if length else []
        block_count = length // _BLOCK_SIZE
        head, tail = jnp.split(x, [block_count * _BLOCK_SIZE])
        blocks = self.unstack_rows(head.reshape(block_count, _BLOCK_SIZE, *x.shape[1:]))
        return [row for block in [*blocks, tail] for row in self.unstack_rows(block)]

    def stack(self, arrays: Sequence[Array], axis: int) -> Array:
        if len(arrays) <= _BLOCK_SIZE or is_staging():
            return NotImplemented
        shape = (*arrays[0].shape[:axis], 1, *arrays[0].shape[axis:])
        parts = [self.reshape(x, shape) for x in arrays]
        while len(parts) > 1:
            parts = [self.concat(block, axis=axis) for block in batched(parts, _BLOCK_SIZE)]
        return parts[0]

    def cond(
        self, predicate: Array, true_fn: Function, false_fn: Function, operands: Arrays
    ) -> Arrays:
        if self.is_concrete(predicate):
            return NotImplemented
        return jax.lax.cond(predicate, true_fn, false_fn, operands)

    def read_predicate(self, predicate: Array) -> bool:
        return bool(predicate if self.is_concrete(predicate) else _reduce_mapped_axes(predicate))

    def while_loop(self, body: Function, state: Arrays) -> Arrays:
        if not is_staging():
            return NotImplemented
        # A custom derivative needs the captured tensors as arguments.
        traced = jax.make_jaxpr(body)(state)

        def run_body(captured: Arrays, state: Arrays) -> Arrays:
            return jax.core.eval_jaxpr(traced.jaxpr, captured, *state)

        return _iterate(run_body, list(traced.consts), state)


@jax.custom_batching.custom_vmap
def _reduce_mapped_axes(flags: Array) -> Array:
    """Return whether any of `flags` is true, in any slice of the enclosing `vmap` calls."""
    return jnp.any(flags)


@_reduce_mapped_axes.def_vmap
def _(size: int, mapped: list[bool], flags: Array) -> tuple[Array, bool]:
    return _reduce_mapped_axes(flags), False


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _iterate(body: _Body, captured: Arrays, state: Arrays) -> Arrays:
    """Apply `body` while `state[0]` is true. Unlike `lax.while_loop`, it has a reverse mode."""
    return jax.lax.while_loop(lambda state: state[0], functools.partial(body, captured), state)


def _iterate_forward(body: _Body, captured: Arrays, state: Arrays) -> tuple[Arrays, Any]:
    def count_step(captured: Arrays, counted: Arrays) -> Arrays:
        return [*body(captured, counted[:-1]), counted[-1] + 1]

    *result, step_count = _iterate(count_step, captured, [*state, jnp.int32(0)])
    return result, (captured, state, step_count)


def _repeat(body: _Body, captured: Arrays, state: Arrays, step_count: Array) -> Arrays:
    """Apply `body` to `state`, `step_count` times."""

    def count_down(captured: Arrays, counted: Arrays) -> Arrays:
        remaining = counted[1] - 1
        return [remaining > 0, remaining, *body(captured, counted[2:])]

    return _iterate(count_down, captured, [step_count > 0, step_count, *state])[2:]


def _select_inexact(values: Arrays, primals: Arrays) -> Arrays:
    """Return those of `values` whose counterpart in `primals` has a gradient."""
    pairs = zip(values, primals, strict=True)
    return [value for value, primal in pairs if jnp.issubdtype(primal.dtype, jnp.inexact)]


def _scatter_inexact(values: Arrays, primals: Arrays) -> list[Array | None]:
    """Invert `_select_inexact`, with None for the other `primals`."""
    remaining = iter(values)
    return [next(remaining) if jnp.issubdtype(x.dtype, jnp.inexact) else None for x in primals]


def _iterate_backward(body: _Body, residuals: Any, cotangents: Arrays) -> tuple[Any, Any]:
    """Recompute each state from the first: a program cannot store an unknown number of them."""
    captured, first_state, step_count = residuals
    captured_count = len(captured)
    totals = [jnp.zeros_like(x) for x in _select_inexact(captured, captured)]
    total_count = len(totals)

    def step_backward(constants: Arrays, carry: Arrays) -> Arrays:
        captured, first_state = constants[:captured_count], constants[captured_count:]
        index, totals, cotangents = carry[0] - 1, carry[1:][:total_count], carry[1:][total_count:]
        state = _repeat(body, captured, first_state, index)
        _, pull_back = jax.vjp(lambda *args: _select_inexact(body(*args), state), captured, state)
        terms, cotangents = pull_back(cotangents)
        totals = list(map(jnp.add, totals, _select_inexact(terms, captured)))
        return [index, *totals, *_select_inexact(cotangents, state)]

    carry = [step_count, *totals, *_select_inexact(cotangents, first_state)]
    gradients = _repeat(step_backward, [*captured, *first_state], carry, step_count)[1:]
    return (
        _scatter_inexact(gradients[:total_count], captured),
        _scatter_inexact(gradients[total_count:], first_state),
    )


_iterate.defvjp(_iterate_forward, _iterate_backward)
