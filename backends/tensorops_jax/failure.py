"""Fails a compiled program on all of its devices.

`jax.pure_callback` runs on the first device only. The others would wait for it at their next
collective, until XLA times out and aborts the process.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from tensorops.errors import UnsupportedError
from tensorops.kernels import Array

_FAIL = Primitive("tensorops_fail")
_FAIL.def_impl(lambda invalid_value, *, fail, summary: fail(invalid_value))
_FAIL.def_abstract_eval(lambda invalid_value, *, fail, summary: jax.core.ShapedArray((), bool))


def _lower(context: Any, invalid_value: Any, *, fail: Callable[[Any], Any], summary: str) -> Any:
    if context.module_context.lowering_parameters.for_export:
        raise UnsupportedError(
            f"jax.export cannot serialize the value check {summary!r}, which is a Python "
            'callback; for an index, pass mode="clip"'
        )
    return mlir.emit_python_callback(
        context,
        fail,
        None,
        [invalid_value],
        context.avals_in,
        context.avals_out,
        has_side_effect=False,
        returns_token=False,
    )[0]


mlir.register_lowering(_FAIL, _lower)


def emit_failure(fail: Callable[[Any], Any], invalid_value: Array, summary: str) -> Array:
    """Return a 0-d bool whose computation calls `fail(invalid_value)`, which raises `summary`."""
    return _FAIL.bind(invalid_value, fail=fail, summary=summary)
