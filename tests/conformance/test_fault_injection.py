"""The suite detects injected faults, and reports the rule that each violates."""

import warnings

import numpy as np
import pytest

from tensorops import MaskedTensor, Ops, get_ops
from tensorops.dtypes import FLOAT, FLOAT64, INT64
from tensorops.kernels import Kernels, MaskedKernels
from tensorops.kernels.basics import get_identity
from tensorops.ops.masked_reduction import reduce_where
from tensorops.ops.statistics import mean
from tensorops_conformance.backend import Backend
from tensorops_conformance.checks import MODE_NAMES, Settings, check_op, search
from tensorops_conformance.checks.aliasing import find_shared_memory
from tensorops_conformance.rules import ConformanceError
from tensorops_numpy.kernels import NumpyKernels

REFERENCE = NumpyKernels()
KERNEL_FAULTS = []


def register_kernel_fault(kernel, op, mode, rule, framework="numpy"):
    """Register a faulty `kernel`. Testing `op` in `mode` must report a violation of `rule`."""

    def register(function):
        KERNEL_FAULTS.append(
            pytest.param(kernel, function, op, mode, rule, framework, id=function.__name__)
        )
        return function

    return register


@register_kernel_fault("scatter", "scatter", "eager", "Duplicates")
def scatter_drops_duplicates(k, x, index, values, axis, reduce, donate):
    if reduce != "add":
        return REFERENCE.scatter(x, index, values, axis, reduce, donate)
    return x + REFERENCE.scatter(np.zeros_like(x), index, values, axis, "set", False)


@register_kernel_fault("scatter", "select_assign", "eager", "Duplicates")
def first_write_wins(k, x, index, values, axis, reduce, donate):
    return REFERENCE.scatter(x, np.flip(index, axis), np.flip(values, axis), axis, reduce, donate)


@register_kernel_fault("scatter", "scatter", "literal", "Mutation")
def scatter_always_reuses_its_input(k, x, index, values, axis, reduce, donate):
    return REFERENCE.scatter(x, index, values, axis, reduce, True)


@register_kernel_fault("slice_assign", "slice_assign", "eager", "Mutation")
def slice_assign_mutates_its_input(k, x, key, value, donate):
    return REFERENCE.slice_assign(x, key, value, True)


@register_kernel_fault("slice_assign", "slice_assign", "literal", "Slices")
def overlapping_assignment_reads_its_own_writes(k, x, key, value, donate):
    if not (donate and x.ndim == 1):
        return REFERENCE.slice_assign(x, key, value, donate)
    for step, index in enumerate(range(len(x))[key[0]]):
        x[index] = value[step]
    return x


@register_kernel_fault("argmax", "argmax", "eager", "NaN and ties")
def argmax_takes_the_last_tie(k, x, *, axis, keepdims):
    return x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=keepdims)


@register_kernel_fault("max", "max", "literal", "NaN and ties")
def max_skips_nan(k, x, *, axis, keepdims):
    return np.fmax.reduce(x, axis, keepdims=keepdims)


@register_kernel_fault("argsort", "top_k", "eager", "NaN and ties")
def descending_sort_reverses_ties(k, x, *, axis, descending, stable):
    return np.flip(np.argsort(x, axis, stable=True), axis)


@register_kernel_fault("index_select", "index_select", "literal", "Indices")
def an_index_wraps(k, x, index, axis):
    return np.take(x, index, axis, mode="wrap")


@register_kernel_fault("take_along_axis", "gather", "eager", "Indices")
def a_negative_index_is_clipped(k, x, index, *, axis):
    return REFERENCE.take_along_axis(x, np.maximum(index, 0), axis=axis)


@register_kernel_fault("mean", "mean", "eager", "Dtypes")
def a_dtype_widens(k, x, *, axis, keepdims):
    return k.cast(mean(REFERENCE, x, axis=axis, keepdims=keepdims).real, FLOAT64)


@register_kernel_fault("get_accumulator_dtype", "sum", "literal", "Integers")
def sum_does_not_widen_small_integers(k, dtype):
    return dtype


@register_kernel_fault("saturate", "astype", "eager", "Integers")
def floats_wrap_into_integers(k, x, dtype):
    with k.quiet():
        return k.convert(k.convert(x, INT64), dtype)


@register_kernel_fault("require", "floor_divide", "literal", "Integers")
def division_by_zero_passes(k, values, *check):
    return values


@register_kernel_fault("remainder", "remainder", "eager", "Values")
def remainder_has_the_sign_of_the_dividend(k, x, divisor):
    return np.fmod(x, divisor)


@register_kernel_fault("round", "round", "eager", "Values")
def halves_round_up(k, x):
    return np.floor(x + x.dtype.type(0.5)) if k.dtype_of(x).kind == FLOAT else np.round(x)


@register_kernel_fault("expm1", "expm1", "special-values", "Values")
def expm1_loses_digits_near_zero(k, x):
    return np.exp(x) - 1


@register_kernel_fault("gelu", "gelu", "eager", "Values")
def gelu_is_the_tanh_approximation(k, x, approximate):
    wide = k.upcast_half(x)
    return k.cast(wide * (1 + np.tanh(0.7978846 * (wide + 0.044715 * wide**3))) / 2, k.dtype_of(x))


@register_kernel_fault("quantiles", "median", "literal", "Accuracy")
def median_returns_lower_value(k, x, levels):
    return np.moveaxis(np.quantile(x, levels, -1, method="lower"), 0, -1)


@register_kernel_fault("sum", "sum", "literal", "Accuracy")
def sum_accumulates_rounding_error(k, x, *, axis, keepdims):
    total = k.native[k.get_accumulator_dtype(k.dtype_of(x)).name]
    return np.sum(x, axis, total, keepdims=keepdims)


@register_kernel_fault("var", "var", "literal", "Accuracy")
def variance_takes_one_pass(k, x, *, axis, keepdims, correction):
    return np.mean(x * x, axis, keepdims=keepdims) - np.mean(x, axis, keepdims=keepdims) ** 2


@register_kernel_fault("softmax", "softmax", "literal", "Accuracy")
def softmax_overflows(k, x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@register_kernel_fault("any", "any", "eager", "Shapes")
def keepdims_is_ignored(k, x, *, axis, keepdims):
    return np.any(x, axis)


@register_kernel_fault("sample_normal", "random_normal", "literal", "Random")
def random_numbers_come_from_another_generator(k, key, origin, shape, dtype):
    return np.random.RandomState(key).standard_normal(shape).astype(dtype.name)


@register_kernel_fault("exp", "exp", "eager", "Warnings")
def a_framework_warning_escapes(k, x):
    warnings.warn("slow path", stacklevel=1)
    return np.exp(x)


@register_kernel_fault("fill", "mean", "masked", "Nothing leaks")
def masked_out_nan_leaks(k, x, valid, value):
    return x * valid if value == 0 else REFERENCE.fill(x, valid, value)


@register_kernel_fault("quietly", "log", "literal", "Nothing leaks")
def masked_out_elements_warn(k, kernel, *args):
    return kernel(*args)


@register_kernel_fault("reduce_where", "argmin", "literal", "Masks")
def fill_value_ties_with_data(k, op, x, valid, axis, keepdims, correction):
    index = k.fill(x, valid, get_identity(k, "min", x)).argmin(axis[0], keepdims=keepdims)
    return index, valid.any(axis, keepdims=keepdims)


@register_kernel_fault("count_where", "count", "masked", "Masks")
def a_broadcast_mask_is_counted_once(k, valid, shape, axis, keepdims):
    return k.count_nonzero(valid, axis=axis, keepdims=keepdims)


@register_kernel_fault("reduce_where", "mean", "valid-values", "Masks")
def large_mean_counts_masked_out_elements(k, op, x, valid, *rest):
    if x.size > 10_000:
        x, valid = k.fill(x, valid, 0), np.ones_like(valid)
    return reduce_where(REFERENCE, op, x, valid, *rest)


@register_kernel_fault("fill", "cumulative_sum", "large", "Nothing leaks")
def a_large_fill_multiplies(k, x, valid, value):
    filled = REFERENCE.fill(x, valid, value)
    return filled + x * x.dtype.type(0) if x.size > 10_000 else filled


@register_kernel_fault("negative", "negative", "layouts", "Values")
def strides_are_ignored(k, x):
    return -np.ravel(x, "K").reshape(x.shape)


@register_kernel_fault("is_reusable", "add", "layouts", "Errors")
def a_read_only_array_is_reused(k, x):
    return True


@register_kernel_fault("erf", "erf", "provided", "Values")
def required_kernel_is_inaccurate(k, x):
    return k.cast(k.upcast_half(REFERENCE.erf(x)) * 1.0001, k.dtype_of(x))


@register_kernel_fault("vmap", "sum", "mapped", "Transforms")
def vmap_reverses_the_batch(k, function, inputs):
    return Kernels.vmap(k, function, [x[::-1] for x in inputs])


@register_kernel_fault("jit", "exp", "compiled", "Under a compiler")
def the_compiler_drops_masks(k, function):
    return lambda *args: function(*[getattr(x, "values", x) for x in args])


@register_kernel_fault("tanh", "tanh", "gradients", "Gradients", "torch")
def a_gradient_is_halved(k, x):
    return (x.tanh() + x.detach().tanh()) / 2


@register_kernel_fault("tracks_gradient", "sqrt", "gradients", "Nothing leaks", "torch")
def masked_out_nan_reaches_gradient(k, x):
    return False


@register_kernel_fault("_resolve_duplicates", "scatter", "literal", "Gradients", "torch")
def overwritten_values_get_a_gradient(k, index, values, axis, size):
    return values


OP_FAULTS = []


def register_op_fault(op, mode, rule, framework="numpy"):
    """Register a replacement of the public `op` for plain operands, which `mode` must reject."""

    def register(function):
        OP_FAULTS.append(pytest.param(op, function, mode, rule, framework, id=function.__name__))
        return function

    return register


def is_float32(x):
    return getattr(x, "dtype", None) == np.float32


@register_op_fault("sum", "hard-data", "Accuracy")
def add_long_axes_sequentially(ops, x, axis):
    if is_float32(x) and isinstance(axis, int) and x.shape[axis] > 10_000:
        return np.cumsum(x, axis).take(-1, axis)
    return ops.sum(x, axis=axis)


@register_op_fault("var", "hard-data", "Accuracy")
def subtract_a_rounded_mean(ops, x, axis, correction):
    if is_float32(x):
        return np.var(x, axis, correction=correction)
    return ops.var(x, axis=axis, correction=correction)


@register_op_fault("std", "hard-data", "Accuracy")
def round_integers_to_float32(ops, x, **options):
    return ops.std(ops.astype(x, "float32") if x.dtype.kind == "i" else x, **options)


@register_op_fault("vector_norm", "hard-data", "Accuracy")
def raise_to_the_power_without_scaling(ops, x, axis, ord):
    if x.dtype == np.float64 or (is_float32(x) and x.size < 1000):
        return np.linalg.vector_norm(x, axis=axis, ord=ord)
    return ops.vector_norm(x, axis=axis, ord=ord)


@register_op_fault("quantile", "hard-data", "Accuracy")
def round_the_level_to_float32(ops, x, q, axis):
    return ops.quantile(x, float(np.float32(q)), axis=axis)


@register_op_fault("multiply", "hard-data", "Accuracy")
def round_operands_to_float16(ops, *operands):
    if any(getattr(x, "dtype", None) == np.float16 for x in operands):
        operands = [np.asarray(x).astype("float16") for x in operands]
    return ops.multiply(*operands)


@register_op_fault("equal", "hard-data", "Accuracy")
def compare_in_float32(ops, *operands):
    return ops.equal(*(np.asarray(x).astype("float32") for x in operands))


@register_op_fault("pad", "aliasing", "Aliasing")
def return_the_operand_when_padding_by_0(ops, x, widths, **options):
    return x if widths == 0 else ops.pad(x, widths, **options)


@register_op_fault("tile", "aliasing", "Aliasing")
def return_a_read_only_view(ops, x, repetitions):
    return np.broadcast_to(x, x.shape) if repetitions == () else ops.tile(x, repetitions)


@register_op_fault("unique_all", "aliasing", "Aliasing")
def return_one_array_twice(ops, x):
    result = ops.unique_all(x)
    return result._replace(counts=result.indices)


@register_op_fault("concat", "aliasing", "Aliasing", "jax")
def return_the_only_operand(ops, arrays, **options):
    return arrays[0] if len(arrays) == 1 else ops.concat(arrays, **options)


@register_op_fault("grad", "aliasing", "Aliasing", "torch")
def return_one_gradient_twice(ops, function):
    def differentiate(inputs):
        gradients = ops.grad(function)(inputs)
        return [gradients[0]] * len(gradients) if isinstance(inputs, list) else gradients

    return differentiate


@register_op_fault("relu", "gradients", "Gradients", "torch")
def select_by_multiplying(ops, x):
    return x * (x > 0)


@register_op_fault("take", "hard-gradients", "Accuracy", "torch")
def accumulate_gradients_in_half_precision(ops, x, indices, axis):
    return ops.stack([x[0] for _ in indices])


@register_op_fault("var", "hard-gradients", "Accuracy", "torch")
def differentiate_one_pass_variance(ops, x, axis):
    return (x * x).mean(axis) - x.mean(axis) ** 2


@register_op_fault("flip", "complex-gradients", "Gradients", "torch")
def detach_complex_operands(ops, x, **options):
    return ops.flip(x.detach() if x.is_complex() else x, **options)


@pytest.mark.parametrize(("op", "function", "mode", "rule", "framework"), OP_FAULTS)
def test_op_fault_is_detected(op, function, mode, rule, framework, monkeypatch):
    monkeypatch.setattr(search, "SHRINK_SECONDS", 0)
    ops = get_ops(framework)

    def call_replacement(self, *args, **kwargs):
        if any(isinstance(x, MaskedTensor) for x in args):
            return getattr(ops, op)(*args, **kwargs)
        with np.errstate(all="ignore"):
            return function(ops, *args, **kwargs)

    backend = Backend(type("FaultyOps", (Ops,), {op: call_replacement})(ops.kernels))
    found = capture_failure(backend, "add" if op == "grad" else op, mode)
    assert (found.rule, found.mode) == (rule, mode), str(found)


def test_a_writable_mask_is_detected(monkeypatch):
    x = MaskedTensor(np.ones(2), valid=np.array([True, False]))
    mask = np.array([True, False])
    monkeypatch.setattr(MaskedTensor, "valid", property(lambda self: mask))
    assert find_shared_memory(Ops(REFERENCE), {"x0": x}) == "Overwriting x0.valid changes x0"


def test_a_result_whose_elements_overlap_is_detected():
    y = np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,))
    assert find_shared_memory(Ops(REFERENCE), {"y": y}) == "Writing one element of y changes others"


def make_faulty_backend(kernel, function, framework="numpy"):
    base = NumpyKernels
    if framework == "torch":
        base = pytest.importorskip("tensorops_torch.kernels").TorchKernels
    assert hasattr(base(), kernel)
    return Backend(Ops(type("FaultyKernels", (base,), {kernel: function})()))


def capture_failure(backend, op, *modes):
    with pytest.raises(ConformanceError) as caught:
        check_op(backend, op, Settings(modes=modes or MODE_NAMES))
    return caught.value


@pytest.mark.parametrize(("kernel", "function", "op", "mode", "rule", "framework"), KERNEL_FAULTS)
def test_fault_is_detected(kernel, function, op, mode, rule, framework, monkeypatch):
    monkeypatch.setattr(search, "SHRINK_SECONDS", 0)
    found = capture_failure(make_faulty_backend(kernel, function, framework), op, mode)
    assert (found.rule, found.mode) == (rule, mode), str(found)


def test_every_mode_detects_a_fault():
    modes = {case.values[3] for case in KERNEL_FAULTS} | {case.values[2] for case in OP_FAULTS}
    assert modes == set(MODE_NAMES)


def test_a_kernel_without_a_masking_rule_is_detected(monkeypatch):
    monkeypatch.delattr(MaskedKernels, "prod")
    assert "no attribute 'prod'" in capture_failure(Backend(Ops(REFERENCE)), "prod").detail


def test_the_program_is_minimal_and_reproduces_the_fault(monkeypatch):
    monkeypatch.setattr(search, "SHRINK_SECONDS", 60)
    backend = make_faulty_backend("argmax", argmax_takes_the_last_tie)
    program = capture_failure(backend, "argmax", "eager").program
    faulty, reference = backend.run(program), Backend(Ops(REFERENCE)).run(program)
    assert faulty.variables["x0"].size == 2
    assert (faulty.result.values.item(), reference.result.values.item()) == (1, 0)


@register_op_fault("log_softmax", "padding", "Padding invariance")
def smooth_by_the_axis_size(ops, x, axis):
    return ops.log_softmax(x, axis=axis) + 0.01 * x.shape[axis]


def divide_by_the_padded_size(ops, x, **options):
    return ops.sum(x, **options) / ops.sum(ops.ones_like(x.values), **options)


def mark_the_padding_valid(ops, x, **options):
    return MaskedTensor(ops.cumulative_sum(x, **options).filled(0))


def assume_right_padding(ops, x, axis, **options):
    return MaskedTensor(ops.sort(x, axis=axis, **options).filled(0), valid=x.valid)


def detach_the_shared_weight(ops, x, weight, *bias):
    return ops.linear(x, weight.detach(), *bias)


def attend_to_padded_keys(ops, q, k, v, **options):
    return ops.attention(q, k.filled(0), v.filled(0), **options)


@pytest.mark.parametrize(
    ("op", "function", "framework", "message"),
    [
        ("mean", divide_by_the_padded_size, "numpy", "differs from the item alone in values"),
        ("cumulative_sum", mark_the_padding_valid, "numpy", "valid outputs, but"),
        ("sort", assume_right_padding, "numpy", "With left padding"),
        ("attention", attend_to_padded_keys, "numpy", "differs from the item alone in values"),
        ("linear", detach_the_shared_weight, "torch", "the gradient of x1 differs"),
    ],
)
def test_padding_fault_is_detected(op, function, framework, message):
    ops = get_ops(framework)

    def call_replacement(self, x, *args, **kwargs):
        if isinstance(x, MaskedTensor):
            return function(ops, x, *args, **kwargs)
        return getattr(ops, op)(x, *args, **kwargs)

    backend = Backend(type("FaultyOps", (Ops,), {op: call_replacement})(ops.kernels))
    found = capture_failure(backend, op, "padding")
    assert found.rule == "Padding invariance"
    assert message in found.detail


def test_a_tiny_gradient_in_the_padding_is_detected():
    ops = get_ops("torch")

    def offset_gradients(self, function):
        return lambda inputs: [gradient + 1e-7 for gradient in ops.grad(function)(inputs)]

    backend = Backend(type("FaultyOps", (Ops,), {"grad": offset_gradients})(ops.kernels))
    assert "not exactly 0 in the padding" in capture_failure(backend, "exp", "padding").detail
