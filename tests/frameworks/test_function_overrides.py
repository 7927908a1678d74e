"""Every overridden function on masked data, against the same function on the valid data."""

# ruff: noqa: E501

import ast
import functools
import inspect
import operator
import re
import warnings

import ml_dtypes  # noqa: F401  It adds bfloat16 to NumPy.
import numpy as np
import pytest
import torch
from torch.nn import functional

from tensorops import MaskedTensor, MaskError, TensorOpsError, get_ops
from tensorops_array_api.function_overrides.base import Unsupported
from tensorops_array_api.function_overrides.rules import BINARY_OPS, UNARY_OPS
from tensorops_numpy import function_overrides as numpy_overrides
from tensorops_torch import function_overrides as torch_overrides


def parse_calls(text):
    return [call.strip() for call in re.split("[;\n]", text) if call.strip()]


def make_elementwise_call(name, operand_count):
    return f"{name}({'x, y' if operand_count == 2 else 'x'})"


UFUNCS = {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None}
NUMPY_CALLS = sorted(make_elementwise_call(f.__name__, f.nin) for f in UFUNCS) + parse_calls("""
    add(x, 300); multiply(x, 0.1); subtract(1.5, x); add(x, [0.1, 2, 3, 4]); add(x, float32(2))
    add(x, n); less(n, x); equal(n, 16777216.0); divide(n, n); add(x, y, dtype=float64); power(x, -1)
    floor_divide(x, 0); add(x, m); real(x); imag(x); round(x); around(x, -1); isclose(x, y, 0.5)
    clip(x, 0.3, 2.5); clip(n, 0.5, None); clip(x, max=y); astype(x, int16); zeros_like(x)
    ones_like(x, int8); nan_to_num(nonfinite); nan_to_num(nonfinite, nan=1, posinf=2, neginf=3)
    sum(x); sum(x, 1, float64); sum(x, axis=(0, 2), keepdims=True); sum(n, dtype=int8); sum(x, ())
    sum(x, 3); sum(x, (0, 0)); sum(x, [0]); prod(x, -1); mean(x, axis=0); mean(x, 0, complex128)
    mean(n); max(x, 0); min(x); max(x[:, :0], 1); amax(x, keepdims=True); amin(x, (0, 1))
    max(nonfinite); argmax(x); argmin(x, 1, keepdims=True); argmin(nonfinite); all(x, 0); any(x); median(x, 0)
    median(n); count_nonzero(x, 1); var(x); var(x, 0, ddof=1); var(n); std(x, None, None, None, 3)
    std(x, axis=0, correction=1, keepdims=True); cumsum(x); cumsum(x, 1, float64); cumprod(x, -1)
    cumulative_sum(x, axis=0); cumulative_sum(x); cumulative_prod(v, include_initial=True)
    quantile(x, 0.3); quantile(x, [0.1, 0.5], 0, keepdims=True); quantile(n, 1); quantile(x, 2)
    quantile(n, [0, 1], 1); percentile(x, 30, axis=0); percentile(n, 100); sum(v[0]); cumsum(v[0])
    nansum(with_nan, 1); nanprod(with_nan, 1); nancumsum(with_nan, 1); nancumprod(with_nan); nanmean(with_nan, 1)
    nanmean(x); nanvar(with_nan, 1); nanstd(with_nan, ddof=1); nanmax(with_nan, 1); nanmin(with_nan, 0)
    nanmedian(with_nan, 1); nanquantile(with_nan, [0.2, 0.6], 1); nanpercentile(with_nan, 40, keepdims=True)
    linalg.norm(x); linalg.norm(v, 1); linalg.norm(x, inf, 1); linalg.norm(m, "fro")
    linalg.norm(v, "fro"); linalg.vector_norm(x, axis=(0, 1)); unique(x); unique(nonfinite); nonzero(x)
    unique(nonfinite, equal_nan=False); sort(x); sort(x, 0); sort(x, None); sort(nonfinite); argsort(nonfinite)
    argsort(x, axis=1, kind="stable"); matmul(x, m); matmul(x, x); matmul(n, m); dot(x, m); dot(v, v)
    dot(x, 2); dot(m, x.mT); dot(x, [0.1, 2, 3, 4]); vecdot(x, y, axis=1); tensordot(x, m, 1)
    einsum("abc,cd->adb", x, m); einsum("i,i,i", v, v, v, optimize=True); einsum("abc->a", x)
    shape(x); ndim(x); size(x); size(x, 1); where(b, x, 0.5); where(b, n, 0.5); where(x, x, y)
    where(b, 1, 0.5); diff(x); diff(x, 2, 1); diff(x, append=0.5); diff(x, prepend=y); diff(x, 0)
    concatenate([x, n], 1); concatenate((x, v), axis=None); concatenate([x, m]); concatenate(x)
    concatenate([v, [0.1]]); stack([x, y], -1, dtype=complex128); hstack([x, n]); vstack([x, y])
    column_stack([v, v]); transpose(x); transpose(x, (1, 2, 0)); squeeze(x[:1, :1]); squeeze(x, 1)
    reshape(x, (4, -1)); reshape(x, 7); ravel(x); swapaxes(x, 0, 2); matrix_transpose(x)
    moveaxis(x, 0, -1); expand_dims(x, (0, 2)); broadcast_to(v, (2, 4)); flip(x); flip(x, 1)
    roll(v, 1); roll(x, 1, 2); tile(v, (2, 2)); repeat(v, 2); repeat(x, [1, 2, 0], 1)
    unstack(x, axis=1); split(x, 2, 2); array_split(x, 2, axis=1); take(x, i); take(x, [-1, 0], 1)
    take(v, 9); take_along_axis(m[:2], i, 1); take_along_axis(m, i[0], None)
""")
TORCH_CALLS = [
    *[make_elementwise_call(name, 1) for name in UNARY_OPS if hasattr(torch, name)],
    *[
        make_elementwise_call(name, 2)
        for name in BINARY_OPS
        if hasattr(torch, name) and name != "equal"
    ],
    *parse_calls("""
    arccos(x); arccosh(x); arcsin(x); arcsinh(x); arctan(x); arctanh(x); arctan2(x, y); absolute(x)
    sub(x, y, alpha=2); mul(x, 0.1); mul(x, s); div(s, x); div(x, y); true_divide(x, 2); add(x, n)
    div(x, y, rounding_mode="trunc"); floor_divide(x, 0); fmod(x, y); pow(2, x); pow(x, exponent=2)
    add(x, m); eq(n, 16777216.0); ne(x, 1); lt(x, y); le(x, n); gt(x, 0.5); ge(x, y); neg(x)
    bitwise_not(x); erf(x); erfc(x); sigmoid(x); rsqrt(x); exp2(x); frac(x); real(x); imag(x)
    round(x); round(x, decimals=1); sign(nonfinite); zeros_like(x); ones_like(x, dtype=int8); relu(x)
    clamp(x, 1, 2); clamp(x); clip(x, max=y); clamp(n, 0.5); clamp_min(x, 1); clamp_max(x, s)
    nan_to_num(nonfinite); nan_to_num(nonfinite, 1.0, 2.0, 3.0); F.relu(x); F.relu6(x); F.silu(x); F.selu(x)
    F.gelu(x); F.gelu(x, approximate="tanh"); F.mish(x); F.hardswish(x); F.hardsigmoid(x); F.elu(x)
    F.celu(x, 2.0); F.leaky_relu(x, 0.2); F.hardtanh(x, 0, 2); F.softplus(x, 2); F.logsigmoid(x)
    F.dropout(x, training=False); F.dropout(x, 1.5); sum(x); sum(x, ()); sum(x, (0, 2), True)
    sum(x, dtype=float64); sum(x, axis=0, keepdims=True); sum(x, 3); sum(s, 0); prod(x, 0)
    mean(x, dim=0, keepdim=True); mean(n, dtype=float64); all(x, ()); all(x); any(x, 1); argmax(x)
    argmin(x, 1); logsumexp(x, 0); count_nonzero(x, 1); amax(x, 0); amin(x, ()); max(x); max(x, 0)
    max(x, np.int64(1)); max(s, 0); max(x[:, :0], 1); min(x, dim=0, keepdim=True); min(x, y)
    max(x, other=y); var(x); var(x, False); var(x, 0, False, True); std(x, dim=0, correction=0)
    var(x, correction=3); softmax(x, 0); softmax(x, 0, float64); softmax(s, 0); F.softmax(x)
    F.softmax(x, dim=1); log_softmax(x, 0); F.log_softmax(x, 1); cumsum(x, 0); cumprod(x, dim=0)
    cumsum(x, 1, dtype=float64); linalg.vector_norm(x); linalg.vector_norm(x, 1, dim=0)
    F.normalize(x); F.normalize(x, 1, 0); sort(v); sort(x, dim=0, descending=True, stable=True)
    argsort(v); argsort(x, dim=1, descending=True, stable=True); topk(v, 3); topk(v, 9)
    topk(v, 2, largest=False); topk(v, 2, -1, True, True); matmul(x, m); matmul(x, x); matmul(n, m)
    mm(m, m); mm(x, m); bmm(x, y.mT); bmm(x, m[None]); einsum("abc,cd->adb", x, m)
    einsum("i,i", [v, v]); F.linear(x, m); F.linear(x, m, bias=v); F.linear(n, m); F.linear(x, m.T[1:].T)
    F.scaled_dot_product_attention(x, y, y); F.scaled_dot_product_attention(x, y, y, is_causal=True)
    F.scaled_dot_product_attention(x[:, :2], y, y, None, 0.0, True); F.layer_norm(x, (3, 4))
    F.scaled_dot_product_attention(x, y, y, b[0, :, :3]); F.scaled_dot_product_attention(x, y, y, m)
    F.scaled_dot_product_attention(x, y, y, attn_mask=m[:3, :3], scale=0.3)
    F.scaled_dot_product_attention(stack([x, y, y, x], 1), *[stack([y, x], 1)] * 2, enable_gqa=True)
    F.layer_norm(x, (4,), v, v, 0.1); F.layer_norm(x, (3,)); layer_norm(x, (4,)); rms_norm(x, (4,))
    F.rms_norm(x, (4,), v); F.rms_norm(x, (3, 4), eps=0.1); where(b, x, 0.5); where(b, x, n)
    where(x, x, y); cat([x, n]); concat((x, y), dim=-1); concatenate([x, y], axis=1); cat([x, m])
    stack([x, y], 1); diff(x); diff(x, 2, append=y); squeeze(x[:1, :1]); squeeze(x, 1); flatten(x)
    squeeze(s, 0); flatten(x, 1); flatten(s); split(x, 2, 1); split(x, [1, 3], dim=-1); unbind(x, 1)
    reshape(x, (-1, 2)); reshape(x, (7,)); permute(x, (2, 0, 1)); transpose(x, 0, -1); flip(x, [0, 2])
    unsqueeze(x, -1); swapaxes(x, 0, 1); movedim(x, 0, 2); moveaxis(x, 1, 0); broadcast_to(v, (2, 4))
    chunk(x, 2, 1); narrow(x, 2, 1, 2); unflatten(x, 2, (2, 2)); roll(x, 1, 2); tile(x, (2,))
    gather(m, 0, i); gather(m, 1, i[:1]); gather(m, 0, i - 1); index_select(x, 2, i[0])
    index_select(x, 2, i); index_select(x, 2, i[0] - 1); F.embedding(i, m); F.embedding(i - 1, m)
    F.embedding(i, m, padding_idx=-1); F.group_norm(x, 3); F.group_norm(x.mT, 2, v, v, 0.1)
    F.group_norm(x, 2); F.batch_norm(x, None, None, training=True); F.batch_norm(x, None, None)
    F.batch_norm(x.mT, None, None, v, v, True); F.cross_entropy(x.mT, i[:, :3])
    F.cross_entropy(x.mT, i[:, :3], ignore_index=2, reduction="none"); F.cross_entropy(x, i)
    F.cross_entropy(x.mT, i[:, :3], reduction="sum", label_smoothing=0.2)
"""),
]
CASES = [("numpy", call) for call in NUMPY_CALLS] + [("torch", call) for call in TORCH_CALLS]
NAMESPACES = {"numpy": dict(vars(np)), "torch": vars(torch) | {"np": np, "F": functional}}
DTYPES = ["bool", "uint8", "int64", "float16", "float32", "float64", "complex64"]
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "complex64": 1e-5}

PADDED = ("x", "y", "n", "b", "i", "with_nan")
"""The operands that get a masked-out row. The others are masked with every element valid."""
DEPENDS_ON_PADDING = re.compile(r"^(shape|size|argsort|reshape)\(|take_along_axis\(m\[:2\]")


@functools.cache
def make_data(dtype):
    """Return the operands by name. Many of the values tie, or lie on a bound of `clamp`."""
    rng, nan, inf = np.random.default_rng(0), np.nan, np.inf
    levels = [0, 0.25, 0.5, 1, 2, 3] if "float" in dtype or "complex" in dtype else [0, 1, 2, 3]
    data = {
        "x": rng.choice(levels, (2, 3, 4)),
        "y": rng.choice(levels[1:], (2, 3, 4)),
        "m": rng.choice(levels, (4, 4)),
        "v": np.array([2, 0, 3, 1]),
        "s": np.array(2),
    }
    data = {name: (a * (1 + 0.5j) if "complex" in dtype else a) for name, a in data.items()}
    return {name: np.asarray(a).astype(dtype) for name, a in data.items()} | {
        "n": 2**24 + rng.integers(0, 9, (2, 3, 4)),
        "b": rng.random((2, 3, 4)) < 0.5,
        "i": np.array([[1, 0, 3, 2], [2, 2, 1, 0]]),
        "nonfinite": np.array([nan, 1, inf, nan, -inf, 2], "float32"),
        "with_nan": np.array([[1, nan, 4], [nan, nan, nan], [2, 3, 8]], "float32"),
    }


def append_masked_row(x, is_compact):
    """Return `x` with a masked-out last row that stores NaN, or an invalid index and divisor."""
    ops = get_ops(x)
    row = np.resize([0, -100], (1, *x.shape[1:])) if "int" in str(x.dtype) else np.nan
    row = ops.astype(ops.asarray(np.broadcast_to(row, (1, *x.shape[1:]))), x.dtype)
    values = ops.concat([x, row])
    valid = (np.arange(len(values)) < len(x)).reshape(-1, *(1,) * (x.ndim - 1))
    valid = valid if is_compact else np.broadcast_to(valid, values.shape).copy()
    return MaskedTensor(values, valid=ops.asarray(valid))


@functools.cache
def compile_call(call):
    return compile(call, call, "eval")


def make_operands(framework, call, dtype, *, requires_grad=False):
    names = compile_call(call).co_names
    data = {name: a.copy() for name, a in make_data(dtype).items() if name in names}
    if framework == "numpy":
        return data
    tensors = {name: get_ops("torch").asarray(a) for name, a in data.items()}
    return {
        name: x.requires_grad_(requires_grad and x.is_floating_point())
        for name, x in tensors.items()
    }


def mask_operands(call, operands, layout):
    is_padded = layout != "valid" and not DEPENDS_ON_PADDING.search(call)
    return {
        name: append_masked_row(x, layout == "compact")
        if is_padded and name in PADDED
        else MaskedTensor(x)
        for name, x in operands.items()
    }


def capture_outcome(function, *args, **kwargs):
    """Return the results of a call as a list, or its exception."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args, **kwargs)
    except Exception as error:
        return error
    return list(result) if isinstance(result, (list, tuple)) else [result]


def evaluate_call(framework, call, operands):
    return capture_outcome(eval, compile_call(call), NAMESPACES[framework], operands)


def get_valid_elements(x):
    if isinstance(x, MaskedTensor):
        return x.values[x.valid]
    return x.reshape(-1) if hasattr(x, "reshape") else np.ravel(x)


def assert_same_elements(actual, expected, context):
    actual, expected = get_valid_elements(actual), get_valid_elements(expected)
    assert actual.dtype == expected.dtype, context
    tolerance = TOLERANCES.get(str(actual.dtype).removeprefix("torch."), 1e-13)
    actual, expected = [np.array(x.tolist()) for x in (actual, expected)]
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=context)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=context)


def assert_same_outcome(actual, expected, context):
    if isinstance(expected, Exception):
        assert type(actual) is type(expected), f"{context}: {actual!r} for {expected!r}"
        return
    assert not isinstance(actual, Exception), f"{context}: {actual!r}"
    assert len(actual) == len(expected), context
    for result, native in zip(actual, expected, strict=True):
        assert_same_elements(result, native, context)


@pytest.mark.parametrize(("framework", "call"), CASES)
def test_values_dtype_and_errors_are_native(framework, call):
    for dtype in DTYPES + ["bfloat16"] * (framework == "torch"):
        operands = make_operands(framework, call, dtype)
        expected = evaluate_call(framework, call, operands)
        for layout in ("valid", "full") if dtype != "float32" else ("valid", "full", "compact"):
            actual = evaluate_call(framework, call, mask_operands(call, operands, layout))
            # The ops define no order for complex numbers and no arithmetic for bools.
            is_outside_domain = isinstance(actual, TensorOpsError) and dtype in (
                "bool",
                "complex64",
            )
            if is_outside_domain and not isinstance(expected, Exception):
                continue
            assert_same_outcome(actual, expected, f"{dtype}, {layout}")
            if layout == "valid" and not isinstance(expected, Exception):
                assert [np.shape(x) for x in actual] == [np.shape(x) for x in expected]


def compute_gradients(results, operands):
    elements = [get_valid_elements(x) for x in results if x.dtype.is_floating_point]
    loss = sum((x * torch.arange(1, len(x) + 1)).sum() for x in elements)
    leaves = [x for x in operands.values() if x.requires_grad]
    return torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("call", TORCH_CALLS)
def test_gradients_are_native(call):
    operands = make_operands("torch", call, "float64", requires_grad=True)
    native = evaluate_call("torch", call, operands)
    expected = native
    if not isinstance(native, Exception):
        expected = capture_outcome(compute_gradients, native, operands)
    for layout in ("full", "compact"):
        actual = evaluate_call("torch", call, mask_operands(call, operands, layout))
        if not isinstance(actual, Exception):
            actual = capture_outcome(compute_gradients, actual, operands)
        assert_same_outcome(actual, expected, layout)


def split_call(framework, call, operands):
    """Return the function, positional arguments and keywords of a call."""
    name = call.split("(")[0]
    namespace = NAMESPACES[framework] | {"collect": lambda *args, **kwargs: (args, kwargs)}
    return eval(name, namespace), *eval("collect" + call[len(name) :], namespace, operands)


def generate_explicit_defaults(function, args, kwargs):
    """Yield the same call with defaults spelled out, from a signature or an ATen schema."""
    if inspect.isbuiltin(function) and function.__module__.startswith("torch"):
        packet = getattr(torch.ops.aten, function.__name__)
        schemas = [getattr(packet, overload)._schema for overload in packet.overloads()]
        for schema in schemas:
            optional = [p for p in schema.arguments[len(args) :] if p.has_default_value()]
            defaults = {p.name: p.default_value for p in optional if p.name not in kwargs}
            yield args, kwargs | defaults
            yield args, kwargs | defaults | {"out": None}
            yield (*args, *[p.default_value for p in optional if not p.kwarg_only]), kwargs
        return
    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs)
    given = set(bound.arguments)
    bound.apply_defaults()
    yield bound.args, bound.kwargs
    for name, parameter in signature.parameters.items():
        if name not in given and parameter.default is not parameter.empty:
            yield args, kwargs | {name: parameter.default}


@pytest.mark.parametrize(("framework", "call"), CASES)
def test_explicit_defaults_are_accepted(framework, call):
    operands = make_operands(framework, call, "float32")
    masked = mask_operands(call, operands, "valid")
    native_calls, masked_calls = [
        generate_explicit_defaults(*split_call(framework, call, values))
        for values in (operands, masked)
    ]
    function = split_call(framework, call, operands)[0]
    for (args, kwargs), (masked_args, masked_kwargs) in zip(
        native_calls, masked_calls, strict=True
    ):
        expected = capture_outcome(function, *args, **kwargs)
        actual = capture_outcome(function, *masked_args, **masked_kwargs)
        if isinstance(expected, Exception):
            assert isinstance(actual, Exception), f"{len(args)} positional, {kwargs}"
        else:
            assert_same_outcome(actual, expected, f"{len(args)} positional, {kwargs}")


def test_every_function_override_has_a_case():
    tables = {
        "numpy": numpy_overrides._OVERRIDE_BY_NAME,
        "torch": torch_overrides._OVERRIDE_BY_NAME | torch_overrides.layers.OVERRIDE_BY_NAME,
    }
    for framework, table in tables.items():
        names = {ast.unparse(ast.parse(c).body[0].value.func) for f, c in CASES if f == framework}
        registered = {
            name.split(".")[-1]
            for name, override in table.items()
            if not isinstance(override, Unsupported)
        }
        assert registered == {name.split(".")[-1] for name in names}


@pytest.mark.parametrize(
    ("framework", "call"),
    [
        ("numpy", "mean(x, dtype=int64)"),
        ("numpy", "max(x, 0, y)"),
        ("numpy", "max(x, initial=5)"),
        ("numpy", "add(x, y, where=b)"),
        ("numpy", "nan_to_num(x, False)"),
        ("numpy", "where(b)"),
        ("numpy", "linalg.norm(m, 2)"),
        ("numpy", "unique(i, return_counts=True)"),
        ("numpy", "quantile(x, 0.5, method='lower')"),
        ("numpy", "reshape(x, -1, order='F')"),
        ("numpy", "ravel(x.T, 'K')"),
        ("numpy", "take(v, i, mode='clip')"),
        ("torch", "equal(x, x)"),
        ("torch", "embedding(m, i)"),
        ("torch", "F.embedding(i, m, max_norm=1.0)"),
        ("torch", "F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)"),
        ("torch", "F.relu(x, inplace=True)"),
        ("torch", "F.silu(x, True)"),
        ("torch", "F.dropout(x, inplace=True)"),
        ("torch", "relu_(x)"),
    ],
)
def test_an_unsupported_argument_raises(framework, call):
    operands = mask_operands(call, make_operands(framework, call, "float32"), "valid")
    with pytest.raises(MaskError, match="would drop the mask"):
        eval(call, NAMESPACES[framework], operands)


def test_a_tensor_of_another_backend_stays_on_it(ops):
    x = MaskedTensor(ops.asarray([5.0, 70.0, 7.0]), valid=[1, 0, 1])
    assert np.mean(x).tolist() == torch.mean(x).tolist() == 6
    assert np.square(x).tolist() == torch.square(x).tolist() == [25, None, 49]
    for joined in (np.concatenate([x, ops.asarray([6.0])]), torch.cat([x, x[:1] + 1])):
        assert (joined.tolist(), get_ops(joined)) == ([5, None, 7, 6], ops)


@pytest.mark.parametrize("backend", ["numpy", "torch", "dask"])
def test_large_integers_beside_a_float_are_exact(backend):
    x = MaskedTensor(np.array([2**24 + 1, 5, 7]), valid=[1, 0, 1]).to(backend)
    assert np.where(x > 9, x, 0.5).tolist() == [2**24 + 1, None, 0.5]
    assert np.clip(x, 7.5, None).tolist() == [2**24 + 1, None, 7.5]
    assert np.mean(x).tolist() == 2**23 + 4


@pytest.mark.parametrize(
    "operation", [operator.add, operator.truediv, operator.pow, operator.matmul, operator.lt]
)
def test_an_operator_with_a_native_left_operand_is_the_op(ops, operation):
    x = MaskedTensor(ops.asarray([2.0, 3.0], dtype="float16"), valid=[1, 0])
    for left in (ops.asarray([3, 4]), ops.asarray([3.0, 4.0])):
        result, expected = operation(left, x), operation(MaskedTensor(left), x)
        assert (result.tolist(), result.dtype) == (expected.tolist(), expected.dtype)


def test_a_structural_function_keeps_the_mask_compact():
    x = MaskedTensor.from_lengths(torch.ones(2, 3, 4), [3, 1])
    joined = torch.cat([torch.ones(2, 1, 4), x], 1)
    heads = torch.transpose(torch.reshape(joined, (2, 4, 2, 2)), 1, 2)
    assert heads._valid.shape == (2, 1, 4, 1)


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_methods_of_a_plain_torch_tensor():
    table, index = torch.tensor([10, 20, 30]), MaskedTensor(torch.tensor([2, 9]), valid=[1, 0])
    for result in (table[index], table.index_select(0, index), table.gather(0, index)):
        assert result.tolist() == [30, None]
    yes, no = torch.tensor([True, True]), torch.tensor([False, False])
    assert yes.where(no, index > 0).tolist() == no.where(no, index > 0).tolist() == [True, None]
    assert table[:2].sub(index, alpha=2).tolist() == [6, None]


def test_dropout_keeps_the_mask():
    torch.manual_seed(0)
    x = MaskedTensor.from_lengths(torch.ones(1, 100), [60])
    dropped = torch.nn.Dropout(0.5)(x)
    assert (int(dropped.count()), set(dropped.compressed().tolist())) == (60, {0, 2})


@pytest.mark.parametrize("layer_class", [torch.nn.LayerNorm, torch.nn.RMSNorm])
def test_a_normalization_layer_uses_the_valid_elements_of_a_row(layer_class):
    x = MaskedTensor.from_nan(torch.tensor([[300, torch.nan, 400]], dtype=torch.float16))
    expected = layer_class(2).half()(x.compressed())
    torch.testing.assert_close(layer_class(3).half()(x).compressed(), expected)


class NativeLayers(torch.nn.Module):
    """One call of each class of override."""

    def __init__(self):
        super().__init__()
        self.embedding, self.norm = torch.nn.Embedding(5, 4), torch.nn.RMSNorm(4)

    def forward(self, tokens):
        x = torch.clamp(self.norm(self.embedding(tokens)), -1, 1)
        x = self.norm.weight * torch.cat([x, torch.roll(x, 1, 2)], 1)
        return torch.topk(torch.mean(x, 1, dtype=torch.float64), 2, largest=True).values


def test_function_overrides_compile_and_export():
    torch.manual_seed(0)
    model, tokens = NativeLayers(), MaskedTensor(torch.tensor([[1, 4, -100]]), valid=[[1, 1, 0]])
    for traced in (
        torch.compile(model, fullgraph=True, backend="eager"),
        torch.export.export(model, (tokens,), strict=True).module(),
        torch.export.export(model, (tokens,), strict=False).module(),
    ):
        torch.testing.assert_close(traced(tokens).compressed(), model(tokens.compressed()[None])[0])
