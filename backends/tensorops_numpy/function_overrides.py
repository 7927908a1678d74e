"""The NumPy functions that accept a masked tensor."""

from operator import attrgetter
from typing import Any

import numpy as np

from tensorops.masked import MaskedTensor
from tensorops_array_api.function_overrides import rules
from tensorops_array_api.function_overrides.base import (
    FunctionOverride,
    Operator,
    Rule,
    Unsupported,
)
from tensorops_array_api.function_overrides.strategies import (
    Computed,
    Elementwise,
    Indexing,
    Structural,
)

# Elementwise functions and operators

_OPS = [op for op in (*rules.UNARY_OPS, *rules.BINARY_OPS) if hasattr(np, op)]
_OP_BY_UFUNC = {getattr(np, op): op for op in _OPS} | {
    np.invert: "bitwise_invert",
    np.rint: "round",
}


def _make_ufunc_override(ufunc: Any) -> FunctionOverride:
    rule = _divmod if ufunc is np.divmod else None
    if ufunc in _OP_BY_UFUNC:
        op = _OP_BY_UFUNC[ufunc]
        rule = lambda ops, x1, x2=None: getattr(ops, op)(*(x1, x2)[: ufunc.nin])  # noqa: E731
    return Elementwise(
        rule, parameters="x1 x2", operands="x1 x2", checks_integers=ufunc is np.power
    )


def _divmod(ops: Any, x1: Any, x2: Any) -> Any:
    return ops.floor_divide(x1, x2), ops.remainder(x1, x2)


def _clip(
    ops: Any, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    return ops.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _make_fill_override(op: str) -> FunctionOverride:
    return Elementwise(
        lambda ops, a: getattr(ops, op)(a),
        parameters="a dtype order subok shape",
        unsupported={"shape": None},
    )


# Reductions. `Computed` has cast the operand to `dtype` before a rule runs.

_PARAMETERS_BY_REDUCTIONS = {
    "sum prod mean": "a axis dtype out keepdims initial where",
    "max min argmax argmin all any": "a axis out keepdims initial where",
    "var std": "a axis dtype out ddof keepdims",
    "quantile percentile": "a q axis out overwrite_input method keepdims",
    "cumsum cumprod": "a axis dtype out",
    "median": "a axis out overwrite_input keepdims",
}
_REDUCTION_PARAMETERS = rules.expand_names(_PARAMETERS_BY_REDUCTIONS)


def _reduce(name: str, ops: Any, a: Any, q: Any, correction: Any, **options: Any) -> Any:
    """Apply the op that means what NumPy's reduction `name` does."""
    if name in ("cumsum", "cumprod"):
        axis = options["axis"]
        return getattr(ops, f"cumulative_{name[3:]}")(_flatten(ops, a, axis), axis=axis)
    if name in ("var", "std"):
        options["correction"] = correction
    if name not in ("quantile", "percentile"):
        return getattr(ops, name)(a, **options)
    levels = np.divide(q, 100 if name == "percentile" else 1).tolist()
    if ops.isdtype(a.dtype, "real floating") or not np.isin(levels, (0, 1)).all():
        return ops.quantile(a, levels, **options)
    # NumPy keeps an integer dtype for the integer levels 0 and 1.
    extremes = [(ops.max if level else ops.min)(a, **options) for level in np.ravel(levels)]
    return ops.stack(extremes) if np.ndim(levels) else extremes[0]


def _reduce_without_nan(name: str, ops: Any, a: Any, **options: Any) -> Any:
    """Like `_reduce`, ignoring valid NaNs too. A slice of only those gives NumPy's result."""
    if ops.isdtype(a.dtype, ("bool", "integral")):
        return _reduce(name, ops, a, **options)
    is_nan = ops.isnan(a)
    if name.endswith(("sum", "prod")):
        return _reduce(name, ops, ops.where(is_nan, int(name.endswith("prod")), a), **options)
    result = _reduce(name, ops, MaskedTensor(a, valid=~is_nan), **options)
    has_nan = ops.any(is_nan, axis=options["axis"], keepdims=options["keepdims"])
    if not isinstance(a, MaskedTensor):  # a differentiated tensor
        return result.filled(np.nan)
    return ops.where(result.valid | ~has_nan.filled(False), result, np.nan)


def _make_reduction_override(name: str, reduce: Rule = _reduce) -> FunctionOverride:
    def rule(
        ops: Any,
        a: Any,
        q: Any = None,
        axis: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        correction: Any = None,
    ) -> Any:
        correction = ddof if correction is None else correction
        return reduce(name, ops, a, q=q, correction=correction, axis=axis, keepdims=keepdims)

    return Computed(
        rule,
        parameters=_REDUCTION_PARAMETERS[name],
        unsupported={"method": "linear"},
        promotes=not name.startswith("arg"),
    )


def _make_cumulative_override(op: str) -> FunctionOverride:
    return Computed(
        lambda ops, x, *, axis=None, dtype=None, include_initial=False: getattr(ops, op)(
            x if x.ndim else ops.reshape(x, 1), axis=axis, include_initial=include_initial
        )
    )


def _norm(ops: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    is_matrix_norm = len(axis) == 2 if isinstance(axis, tuple) else axis is None and x.ndim != 1
    is_euclidean = ord is None or ord == "fro"
    if is_matrix_norm and not is_euclidean:
        return None
    return ops.vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if is_euclidean else ord)


# Ordering and contractions


def _make_sort_override(op: str) -> FunctionOverride:
    def rule(ops: Any, a: Any, axis: Any = -1, *, stable: Any = None) -> Any:
        return getattr(ops, op)(_flatten(ops, a, axis), axis=axis or 0)

    unsupported = {"order": None, "descending": False}
    return Computed(rule, parameters="a axis kind order", unsupported=unsupported, promotes=False)


def _unique(ops: Any, ar: Any, *, equal_nan: Any = True, sorted: Any = True) -> Any:
    values = ops.unique_values(ar)
    nan_count = int(ops.count_nonzero(ops.isnan(values))) if equal_nan else 0
    return values[: values.shape[0] - max(nan_count - 1, 0)]


def _dot(ops: Any, a: Any, b: Any, out: Any = None) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return ops.multiply(a, b)
    return ops.tensordot(a, b, axes=([-1], [-2])) if b.ndim > 2 else ops.matmul(a, b)


# Structural functions


def _flatten(ops: Any, a: Any, axis: Any) -> Any:
    """Return `a`, flattened if `axis` is None."""
    return ops.reshape(a, -1) if axis is None or not np.ndim(a) else a


def _diff(
    ops: Any, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None
) -> Any:
    return ops.diff(a, n=n, axis=axis, prepend=prepend, append=append) if n else a


def _make_join_override(op: str) -> FunctionOverride:
    def rule(
        ops: Any, arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = None
    ) -> Any:
        return getattr(ops, op)(arrays, axis=axis)

    return Structural(rule, parameters="arrays axis out", promotes=True)


_OVERRIDE_BY_NAMES: dict[str, FunctionOverride] = {
    **{
        ufunc.__name__: _make_ufunc_override(ufunc)
        for ufunc in vars(np).values()
        if isinstance(ufunc, np.ufunc) and ufunc.signature is None
    },
    "real": Elementwise(lambda ops, val: ops.real(val)),
    "imag": Elementwise(lambda ops, val: ops.imag(val)),
    "round around": Elementwise(
        lambda ops, a, decimals=0, out=None: None if decimals else ops.round(a)
    ),
    "clip": Elementwise(_clip, parameters="a a_min a_max out", operands="a a_min a_max min max"),
    "nan_to_num": Elementwise(
        lambda ops, x, copy=True, nan=0.0, posinf=None, neginf=None: ops.nan_to_num(
            x, nan=nan, posinf=posinf, neginf=neginf
        ),
        unsupported={"copy": True},
    ),
    "isclose": Elementwise(parameters="a b rtol atol equal_nan", operands="a b rtol atol"),
    "astype": Elementwise(parameters="x dtype"),
    **{op: _make_fill_override(op) for op in ("zeros_like", "ones_like")},
    **{name: _make_reduction_override(name) for name in _REDUCTION_PARAMETERS},
    **{
        f"nan{name}": _make_reduction_override(name, _reduce_without_nan)
        for name in _REDUCTION_PARAMETERS
        if name not in ("argmax", "argmin", "all", "any")
    },
    **{f"a{name}": _make_reduction_override(name) for name in ("max", "min")},
    **{op: _make_cumulative_override(op) for op in ("cumulative_sum", "cumulative_prod")},
    "count_nonzero": Computed(
        lambda ops, a, axis=None, *, keepdims=False: ops.count_nonzero(
            a, axis=axis, keepdims=keepdims
        ),
        promotes=False,
    ),
    "linalg.norm": Computed(_norm),
    "linalg.vector_norm": Computed(
        lambda ops, x, *, axis=None, keepdims=False, ord=2: ops.vector_norm(
            x, axis=axis, keepdims=keepdims, ord=ord
        )
    ),
    **{op: _make_sort_override(op) for op in ("sort", "argsort")},
    "unique": Computed(
        _unique,
        parameters="ar return_index return_inverse return_counts axis",
        unsupported={
            "return_index": False,
            "return_inverse": False,
            "return_counts": False,
            "axis": None,
        },
    ),
    "nonzero": Computed(lambda ops, a: ops.nonzero(a)),
    "matmul": Computed(lambda ops, x1, x2, *, dtype=None: ops.matmul(x1, x2), operands="x1 x2"),
    "vecdot": Computed(
        lambda ops, x1, x2, *, axis=-1, dtype=None: ops.vecdot(x1, x2, axis=axis), operands="x1 x2"
    ),
    "dot": Computed(_dot, operands="a b"),
    "tensordot": Computed(lambda ops, a, b, axes=2: ops.tensordot(a, b, axes=axes), operands="a b"),
    "einsum": Computed(
        lambda ops, subscripts, *operands, optimize=False, dtype=None, casting="safe": ops.einsum(
            subscripts, *operands
        ),
        operands="operands",
    ),
    "shape": FunctionOverride(lambda ops, a: a.shape),
    "ndim": FunctionOverride(lambda ops, a: a.ndim),
    "size": FunctionOverride(
        lambda ops, a, axis=None: np.size(np.broadcast_to(False, a.shape), axis)
    ),
    "where": Structural(
        rules.select_where, operands="input other", indices="condition", promotes=True
    ),
    "diff": Structural(_diff, operands="a prepend append", promotes=True),
    "concatenate": _make_join_override("concat"),
    "stack": _make_join_override("stack"),
    "transpose": Structural(
        lambda ops, a, axes=None: ops.permute_dims(a, range(a.ndim)[::-1] if axes is None else axes)
    ),
    "squeeze": Structural(
        lambda ops, a, axis=None: (
            rules.squeeze_axes(ops, a, range(a.ndim)) if axis is None else ops.squeeze(a, axis)
        )
    ),
    "reshape": Structural(
        lambda ops, a, shape, order="C", *, copy=None: ops.reshape(a, shape),
        unsupported={"order": "C"},
    ),
    "ravel": Structural(lambda ops, a, order="C": ops.reshape(a, -1), unsupported={"order": "C"}),
    "swapaxes": Structural(lambda ops, a, axis1, axis2: ops.swapaxes(a, axis1, axis2)),
    "matrix_transpose": Structural(lambda ops, x: ops.matrix_transpose(x)),
    "moveaxis": Structural(
        lambda ops, a, source, destination: ops.moveaxis(a, source, destination)
    ),
    "expand_dims": Structural(lambda ops, a, axis: ops.expand_dims(a, axis)),
    "broadcast_to": Structural(
        lambda ops, array, shape, subok=False: ops.broadcast_to(array, shape)
    ),
    "flip": Structural(lambda ops, m, axis=None: ops.flip(m, axis=axis)),
    "roll": Structural(lambda ops, a, shift, axis=None: ops.roll(a, shift, axis=axis)),
    "tile": Structural(lambda ops, A, reps: ops.tile(A, reps)),
    "repeat": Structural(
        lambda ops, a, repeats, axis=None: ops.repeat(a, repeats, axis=axis), indices="repeats"
    ),
    "unstack": Structural(lambda ops, x, *, axis=0: ops.unstack(x, axis=axis)),
    "split array_split": Structural(parameters="ary indices_or_sections axis"),
    "hstack vstack column_stack": Structural(parameters="tup"),
    "take": Indexing(
        lambda ops, a, indices, axis=None, out=None, mode="raise": ops.index_select(
            _flatten(ops, a, axis), indices, axis=axis or 0
        ),
        indices="indices",
        unsupported={"mode": "raise"},
    ),
    "take_along_axis": Indexing(
        lambda ops, arr, indices, axis=-1: ops.gather(
            _flatten(ops, arr, axis), indices, axis=axis or 0
        ),
        indices="indices",
    ),
    **{
        f"nan{name}": Unsupported(f"call MaskedTensor(x, valid=~np.isnan(x)).{name}(axis)")
        for name in ("argmax", "argmin")
    },
    "average": Unsupported(
        "call x.mean(axis), or with weights of the shape of x, "
        "(x * weights).sum(axis) / MaskedTensor(weights, valid=x.valid).sum(axis)"
    ),
}
_OVERRIDE_BY_NAME = rules.expand_names(_OVERRIDE_BY_NAMES)


def _build_overrides() -> dict[Any, FunctionOverride]:
    overrides = {
        attrgetter(name)(np): override.with_name(name)
        for name, override in _OVERRIDE_BY_NAME.items()
    }
    # NumPy reports `array + masked` as `np.add(array, masked)`, with no way to tell them apart.
    operations = {op: rules.call_op(op) for op in rules.OP_BY_OPERATOR.values()} | {
        "divmod": _divmod
    }
    for name, operation in operations.items():
        ufunc = getattr(np, name)
        overrides[ufunc] = Operator(operation, overrides[ufunc], (np.ndarray, np.generic))
    return overrides


OVERRIDES = _build_overrides()
"""By NumPy's function or ufunc."""
