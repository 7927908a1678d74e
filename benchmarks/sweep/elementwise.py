"""The workloads of the elementwise ops, derived from their specs."""

import inspect

from benchmarks.sweep.workload import Masked, Workload
from tensorops import dtypes
from tensorops.ops import Ops
from tensorops.ops.elementwise import ELEMENTWISE_SPECS

_DISTRIBUTIONS = {
    **dict.fromkeys("sqrt log log1p log2 log10 asin acos atanh pow tan".split(), "unit"),
    **dict.fromkeys("acosh divide reciprocal floor_divide remainder".split(), "above_one"),
}
_NO_NATIVE_GRADIENT = ("nextafter", "floor_divide")
_DOMAIN_DISTRIBUTIONS = {dtypes.LOGICAL: "bool", dtypes.BITS: "integer", dtypes.INTEGER: "integer"}


def _derive_workload(name: str) -> Workload:
    """The peer calls the native op on all elements, and combines the masks of two operands."""
    spec = ELEMENTWISE_SPECS[name]
    options = {
        "axis": 0,
        "distribution": _DOMAIN_DISTRIBUTIONS.get(spec.domain, _DISTRIBUTIONS.get(name, "normal")),
        "differentiable": bool(spec.derivatives or spec.kernel) and name not in _NO_NATIVE_GRADIENT,
    }
    parameters = list(inspect.signature(getattr(Ops, name)).parameters.values())[1:]
    if sum(parameter.default is parameter.empty for parameter in parameters) == 1:
        return Workload(lambda op, x: op(x), lambda xp, x: getattr(xp, name)(x), **options)
    return Workload(
        lambda op, x, y: op(x, y),
        lambda xp, x, valid, y, y_valid: Masked(getattr(xp, name)(x, y), valid & y_valid),
        **options,
    )


_CLAMP = Workload(lambda op, x: op(x, -1.0, 1.0), lambda xp, x: xp.clip(x, -1.0, 1.0), axis=0)

WORKLOADS = {
    **{name: _derive_workload(name) for name in ELEMENTWISE_SPECS},
    "clamp": _CLAMP,
    "clip": _CLAMP,
    "where": Workload(
        lambda op, condition, x, y: op(condition, x, y),
        lambda xp, condition, x, valid, y, y_valid: Masked(
            xp.where(condition, x, y), (condition & valid) | (~condition & y_valid)
        ),
        axis=0,
    ),
    "astype": Workload(
        lambda op, x: op(x, "float32"),
        lambda xp, x: xp.astype(x, xp.float32),
        distribution="integer",
        axis=0,
    ),
    "filled": Workload(lambda op, x: op(x), lambda xp, x, valid: xp.where(valid, x, 0.0), axis=0),
    "get_valid_mask": Workload(
        lambda op, x: op(x),
        lambda xp, valid, shape: xp.broadcast_to(valid, shape),
        axis=0,
        differentiable=False,
    ),
}
