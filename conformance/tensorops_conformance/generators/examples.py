"""Literal results for the rules that span op families. `None` is a masked-out element."""

from math import inf, nan
from typing import Any

from ..calls import Call, Tensor
from ..calls import make_call as call
from ..calls import make_tensor as t
from ..oracle import Raises
from .registry import add_examples, make_index


def _expect_error(error: str) -> Raises:
    return Raises((error,))


def _attend(keys: Any, values: Any, **options: Any) -> Call:
    """Return the causal attention of two queries."""
    return call("attention", t([[1.0], [1.0]]), t(keys), t(values), **{"causal": True, **options})


_ONE_PLUS_I, _INFINITE_REAL_PART = t([1 + 1j], "complex64"), t([complex(inf, 1)], "complex64")
_TENS = t([10, 20, 30])
_ONE_ROW_VALID = Tensor((2, 2), "int32", [1, 3, 5, 7], valid=t([[True], [False]]))

add_examples(
    "Defaults",
    (call("asarray", [1, 2.5]), t([1.0, 2.5])),
    (call("asarray", [1, 2]), make_index([1, 2])),
    (call("asarray", t([1, 2], "int8")), t([1, 2], "int8")),
    (call("zeros", (2,)), t([0.0, 0.0])),
    (call("full", (1,), 7), make_index([7])),
    (call("arange", 3), make_index([0, 1, 2])),
)
add_examples(
    "Promotion",
    (call("add", t([100], "int8"), t(100)), t([200])),
    (call("add", t([1]), t([0.5], "float16")), t([1.5], "float16")),
    (call("add", t([1], "int64"), t([0.5])), t([1.5])),
    (call("add", t([200], "uint8"), t([100], "int8")), t([300], "int16")),
    (call("multiply", t([2.0], "float16"), t([3.0], "bfloat16")), t([6.0])),
    (call("add", t([True]), t([True])), _expect_error("DTypeError")),
    (call("concat", [t([1]), t([0.5])]), t([1.0, 0.5])),
)
add_examples(
    "Scalars",
    (call("multiply", t([1.5, None]), 3), t([4.5, None])),
    (call("multiply", t([3], "int8"), 0.5), t([1.5])),
    (call("add", t([1], "int8"), 200), _expect_error("OverflowError")),
    (call("full", (1,), 256, dtype="uint8"), _expect_error("OverflowError")),
    (call("where", t([True]), t([1], "uint8"), -1), _expect_error("OverflowError")),
    (call("clamp", t([1], "int8"), min=128), _expect_error("OverflowError")),
    (call("clamp", t([1], "uint8"), max=-1), _expect_error("OverflowError")),
    (call("clamp", t([1], "int8"), max=128), t([1], "int8")),
    (call("clamp", t([0, 90, 255], "uint8"), -5, 100), t([0, 90, 100], "uint8")),
    (call("slice_assign", t([1], "int8"), 0, 128), _expect_error("OverflowError")),
    (call("less", t([100], "int8"), 300), t([True])),
    (call("greater", t([0], "uint8"), -1), t([True])),
    (call("equal", t([2.0**24]), 2**24 + 1), t([False])),
    (call("greater", t([2**24 + 1]), 2.0**24), t([True])),
)
add_examples(
    "Float ops on ints",
    (call("divide", t([1]), t([2])), t([0.5])),
    (call("divide", t([128], "uint8"), 256), t([0.5])),
    (call("mean", t([1, 2])), t(1.5)),
    (call("sqrt", t([4], "uint8")), t([2.0])),
)
add_examples(
    "Integers",
    (call("add", t([127], "int8"), 1), t([-128], "int8")),
    (call("sum", t([200, 200], "uint8")), make_index(400)),
    (call("sum", t([True, True])), make_index(2)),
    (call("prod", t([100, 100], "int8")), make_index(10_000)),
    (call("cumulative_sum", t([100, 100], "int8")), make_index([100, 200])),
    (call("floor_divide", t([7, -7]), t([2, 2])), t([3, -4])),
    (call("floor_divide", t([-(2**31)]), t([-1])), t([-(2**31)])),
    (call("floor_divide", t([1]), t([0])), _expect_error("ZeroDivisionError")),
    (call("floor_divide", t([6, 6]), t([2, None])), t([3, None])),
    (call("remainder", t([7, -7]), t([-3, 3])), t([-2, 2])),
    (call("remainder", t([1]), t([0])), _expect_error("ZeroDivisionError")),
    (call("pow", t([2]), t([-1])), _expect_error("ValueError")),
    (call("astype", t([1.9, -300.0, nan, inf]), "int8"), t([1, -128, 0, 127], "int8")),
    (call("astype", t([3e9, -3e9]), "int32"), t([2**31 - 1, -(2**31)])),
)
add_examples(
    "Accuracy",
    (call("sum", t([2048.0, 1.0, 1.0], "float16")), t(2050.0, "float16")),
    (call("scatter", t([256.0], "bfloat16"), t([0, 0]), 1.0, axis=0), t([258.0], "bfloat16")),
    (call("var", t([10_000.0, 10_001.0])), t(0.25)),
    (call("var", t([10_000.0, None, 10_001.0])), t(0.25)),
    (call("var", t([1.0]), correction=1), t(nan)),
    (call("logsumexp", t([1000.0, -inf])), t(1000.0)),
    (call("softmax", t([1000.0, 1000.0])), t([0.5, 0.5])),
    (call("median", t([1, 3, 7, 20])), t(5.0)),
    (call("divide", t([2.0**127, 2.0**126]), 2.0**127), t([1.0, 0.5])),
    (call("remainder", t([2.0**127] * 32), 3 * 2.0**-99), t([2.0**-99] * 32)),
)
add_examples(
    "Accuracy",
    (call("vector_norm", t([3 * 2.0**70, 4 * 2.0**70])), t(5 * 2.0**70)),
    (call("vector_norm", t([3 * 2.0**-80, None, 4 * 2.0**-80])), t(5 * 2.0**-80)),
    (call("std", t([3 * 2.0**70, 5 * 2.0**70])), t(2.0**70)),
    (call("std", t([3 * 2.0**-80, None, 5 * 2.0**-80])), t(2.0**-80)),
    (call("mean", t([2.0**127, 2.0**127])), t(2.0**127)),
    (call("pow", t([0j], "complex64"), 0), t([1], "complex64")),
    (call("pow", t([0j], "complex64"), t([0j], "complex64")), t([1], "complex64")),
    (call("add", _ONE_PLUS_I, _INFINITE_REAL_PART), t([complex(inf, 2)], "complex64")),
    (call("subtract", _ONE_PLUS_I, _INFINITE_REAL_PART), t([complex(-inf, 0)], "complex64")),
)
add_examples(
    "Integers",
    (call("std", t([1_700_000_001, 1_700_000_005])), t(2.0)),
    (call("var", t([1_700_000_001, None, 1_700_000_005])), t(4.0)),
    (call("mean", t([2**24 + 1, -(2**24)])), t(0.5)),
    (call("mean", t([2_000_000_000, 2_000_000_000])), t(2e9)),
    (call("median", t([2**24 + 1, -(2**24)])), t(0.5)),
    (call("quantile", t([2**24 + 1, None, -(2**24)]), 0.5), t(0.5)),
    (call("layer_norm", t([1_700_000_001, 1_700_000_003]), eps=3.0), t([-0.5, 0.5])),
    (call("greater", t([20_000_000, 20_000_001]), t(2e7)), t([False, True])),
    (call("less", t([100], "int8"), [300]), t([True])),
    (call("searchsorted", t([20_000_000, 20_000_001]), t([2e7]), side="right"), make_index([1])),
    (call("isin", t([2**24, 2**24 + 1, None]), [2.0**24]), t([True, False, None])),
    (call("sum", t([2**31 - 1, 1]), dtype="int32"), t(-(2**31))),
    (call("sum", t([2**31 - 1, 5, -10])), make_index(2**31 - 6)),
)
add_examples(
    "Python floats",
    (call("asarray", [1_700_000_001.5]), _expect_error("DTypeError")),
    (call("asarray", [1_700_000_001.5], dtype="float32"), t([1.7e9])),
    (call("asarray", [0.1, 1e12, 1e30]), t([0.1, 1e12, 1e30])),
)
add_examples(
    "Half precision",
    (call("multiply", t([0.125, 0.0], "float16"), 131072.0), t([16384.0, 0.0], "float16")),
    (call("multiply", t([0.125], "float16"), 131072), t([16384.0], "float16")),
    (call("divide", t([35_008.0], "float16"), t([70_016])), t([0.5], "float16")),
    (call("subtract", t([2048.0], "float16"), t([2049])), t([-1.0], "float16")),
    (call("subtract", 257, t([256.0], "bfloat16")), t([1.0], "bfloat16")),
    (call("less", t([2048.0], "float16"), 2049.0), t([True])),
    (call("matmul", t([0.125], "float16"), t([131072])), t(16384.0, "float16")),
    (call("scatter", t([-2048.0], "float16"), [0], 2049, axis=0), t([1.0], "float16")),
    (call("where", t([False]), t([0.0], "float16"), 2049.0), t([2048.0], "float16")),
)
add_examples(
    "Causal attention",
    (_attend([[0.0], [nan]], [[2.0], [4.0]]), t([[2.0], [nan]])),
    (_attend([[0.0], [-inf]], [[2.0], [4.0]]), t([[2.0], [nan]])),
    (_attend([[0.0], [0.0]], [[2.0], [nan]]), t([[2.0], [nan]])),
    (_attend([[0.0], [0.0]], [[2.0], [inf]]), t([[2.0], [inf]])),
    (_attend([[0.0]] * 3, [[2.0], [4.0], [9.0]]), _expect_error("ShapeError")),
    (_attend([[0.0]] * 3, [[2.0], [4.0], [9.0]], q_offset=1), t([[3.0], [5.0]])),
    (_attend([[0.0], [0.0]], [[2.0], [4.0]], q_offset=-1), t([[0.0], [2.0]])),
    (_attend([[0.0], [None]], [[2.0], [4.0]], q_offset=-1), t([[None], [2.0]])),
    (
        _attend([[[0.0], [0.0]]] * 2, [[2.0], [4.0]], q_offset=t([0, 1])),
        t([[[2.0], [3.0]], [[3.0], [3.0]]]),
    ),
    (_attend([[0.0]], [[2.0]], causal=False, q_offset=0), _expect_error("ValueError")),
)
add_examples(
    "NaN and ties",
    (call("attention", t([[[[nan]]]]), t([[[[1.0]]]]), t([[[[2.0]]]])), t([[[[nan]]]])),
    (call("max", t([1.0, nan, 3.0])), t(nan)),
    (call("min", t([1.0, nan, 3.0])), t(nan)),
    (call("maximum", t([nan, 1.0]), t([1.0, nan])), t([nan, nan])),
    (call("minimum", t([nan, 1.0]), t([1.0, nan])), t([nan, nan])),
    (call("argmax", t([1.0, nan, inf, nan])), make_index(1)),
    (call("argmin", t([1.0, nan, -inf, nan])), make_index(1)),
    (call("argmax", t([1, 7, 7])), make_index(1)),
    (call("argmin", t([7, 1, 1])), make_index(1)),
    (call("max_with_indices", t([7, 7]), axis=0), {"values": t(7), "indices": make_index(0)}),
    (call("min_with_indices", t([7, 7]), axis=0), {"values": t(7), "indices": make_index(0)}),
    (call("sort", t([nan, inf, -1.0])), t([-1.0, inf, nan])),
    (call("argsort", t([2, 1, 2, 1])), make_index([1, 3, 0, 2])),
    (call("argsort", t([2, 9, 2]), descending=True), make_index([1, 0, 2])),
    (call("top_k", t([3, 9, 3]), 2), {"values": t([9, 3]), "indices": make_index([1, 0])}),
    (call("searchsorted", t([1.0, inf, nan]), t([inf, nan])), make_index([1, 2])),
)
add_examples(
    "Indices",
    (call("index_select", _TENS, t([5])), _expect_error("IndexError")),
    (call("index_select", _TENS, t([-4])), _expect_error("IndexError")),
    (call("index_select", _TENS, t([-1], "int8")), t([30])),
    (call("index_select", _TENS, t([5, -9]), mode="clip"), t([30, 10])),
    (call("index_select", _TENS, t([True])), _expect_error("DTypeError")),
    (call("index_select", _TENS, t([1, None])), t([20, None])),
    (call("gather", _TENS, t([5])), _expect_error("IndexError")),
    (call("gather", _TENS, t([0.0])), _expect_error("DTypeError")),
    (call("take", _TENS, [5]), _expect_error("IndexError")),
    (call("take_along_axis", _TENS, t([3])), _expect_error("IndexError")),
    (call("scatter", _TENS, t([3]), 1, axis=0, donate=True), _expect_error("IndexError")),
    (call("select_assign", _TENS, t([0, 3]), 1, axis=0), _expect_error("IndexError")),
    (call("one_hot", t([3]), 3), _expect_error("IndexError")),
    (call("slice", _TENS, 5), _expect_error("IndexError")),
)
add_examples(
    "Duplicates",
    (call("scatter", t([0, 0]), t([1, 1]), 3, axis=0), t([0, 6])),
    (call("scatter", t([0, 0]), t([1, 1]), t([3, 4]), axis=0, reduce="set"), t([0, 4])),
    (call("scatter", t([2, 2]), t([1, 1]), t([3, 4]), axis=0, reduce="mul"), t([2, 24])),
    (call("select_assign", t([0, 0]), t([1, 1]), 3, axis=0), t([0, 6])),
    (
        call("select_assign", t([[0], [0]]), t([1, -1]), t([[3], [4]]), axis=0, reduce="set"),
        t([[0], [4]]),
    ),
)
add_examples(
    "Slices",
    (call("slice", _TENS, slice(None, None, -2)), t([30, 10])),
    (call("slice", _TENS, slice(1, 99)), t([20, 30])),
    (call("slice_assign", _TENS, slice(None, 0, -1), t([1, 2])), t([10, 2, 1])),
)
add_examples(
    "Updates",
    (call("slice_assign", t([1.0], "float16"), 0, t(2.0)), t([2.0], "float16")),
    (call("clamp", t([1, 1], "uint8"), min=t([300, -1])), t([255, 1], "uint8")),
    (call("slice_assign", _TENS, 0, 0.5), _expect_error("DTypeError")),
    (call("scatter", _TENS, t([0]), t([0.5]), axis=0), _expect_error("DTypeError")),
)
add_examples(
    "Masks",
    (call("concat", [t([5, None]), t([6])]), t([5, None, 6])),
    (call("matmul", t([[1, None, 2]]), t([[3], [4], [5]])), t([[13]])),
    (call("matmul", t([[1.0, None]]), t([[3.0], [inf]])), t([[3.0]])),
    (call("matmul", t([[1, None]]), t([[None], [4]])), t([[None]])),
    (call("quantile", t([2, 4, 6, None, None]), 0.25), t(3.0)),
    (call("argmin", t([None, inf])), make_index(1)),
    (call("argmax", t([None, -inf])), make_index(1)),
    (call("log", t([1.0, None, None])), t([0.0, None, None])),
    (call("softmax", t([None, None], "float32")), t([None, None], "float32")),
    (call("softmax", t([3.0, None, 3.0])), t([0.5, None, 0.5])),
    (call("add", t([nan, None, 1.0]), t([1.0, 1.0, None])), t([nan, None, None])),
    (call("where", t([True, False, None]), t([1, None, 1]), 2), t([1, 2, None])),
    (call("sum", t([[1, None], [None, None]]), axis=1), make_index([1, None])),
    (call("mean", t([1.0, None, 3.0])), t(2.0)),
    (call("std", t([1.0, None]), correction=1), t(None, "float32")),
    (call("add", t([1.0, None], "float16"), t([1, 10**6])), t([2.0, None], "float16")),
    (call("count", _ONE_ROW_VALID, axis=1), make_index([2, 0])),
    (call("mean", _ONE_ROW_VALID), t(2.0)),
    (call("median", _ONE_ROW_VALID, axis=1), t([2.0, None])),
    (call("count", t([1, None, 3])), make_index(2)),
    (call("sort", t([None, 1, 2]), descending=True), t([2, 1, None])),
    (call("argsort", t([None, 2, 1])), make_index([2, 1, 0])),
    (call("cumulative_sum", t([1.0, None, 2.0])), t([1.0, None, 3.0])),
    (call("scatter", t([None, 5]), t([0, 1]), t([2, None]), axis=0, reduce="mul"), t([2, 5])),
    (call("scatter", t([None, 5]), t([0, 1]), t([2, None]), axis=0, reduce="set"), t([2, None])),
    (call("layer_norm", t([1.0, None, 3.0]), eps=3.0), t([-0.5, None, 0.5])),
    (call("attention", t([[1.0]]), t([[1.0], [None]]), t([[2.0], [9.0]])), t([[2.0]])),
    (call("searchsorted", t([1, None]), t([1])), _expect_error("MaskError")),
)
add_examples(
    "Gradients",
    (call("divide", t([6.0, 6.0]), t([2.0, None])), [t([0.5, 0.0]), t([-1.5, 0.0])]),
    (call("divide", t([nan, 1.0]), 2.0**30), [t([2.0**-30] * 2)]),
    (call("multiply", t(2.0), t([4.0, None, 5.0])), [t(9.0), t([2.0, 0.0, 2.0])]),
    (call("softmax", t([None, None], "float32")), [t([0.0, 0.0])]),
    (call("sqrt", t([4.0, None])), [t([0.25, 0.0])]),
    (call("max", t([3.0, 3.0, 1.0])), [t([0.5, 0.5, 0.0])]),
    (call("min", t([1.0, None, 1.0])), [t([0.5, 0.0, 0.5])]),
    (call("floor_divide", t([3.0]), t([2.0])), [t([0.0]), t([0.0])]),
    (call("maximum", t([1.0]), t([1.0])), [t([0.5]), t([0.5])]),
    (call("max_with_indices", t([3.0, 3.0]), axis=0), [t([1.0, 0.0])]),
    (call("clamp", t([0.0, 1.0, 2.0]), 0.0, 1.0), [t([1.0, 1.0, 0.0])]),
    (call("abs", t([0.0, -2.0])), [t([0.0, -1.0])]),
    (call("copysign", t([0.0, 2.0]), -1.0), [t([0.0, -1.0])]),
    (call("pow", t([0.0, 0.0, 0.0]), t([0, 1, 2])), [t([0.0, 1.0, 0.0])]),
    (call("pow", t([0.0]), 0.0), [t([0.0])]),
    (call("hypot", t([0.0, 3.0]), t([0.0, 4.0])), [t([0.0, 0.6]), t([0.0, 0.8])]),
    (call("atan2", t([0.0, 0.0]), t([0.0, 2.0])), [t([0.0, 0.5]), t([0.0, 0.0])]),
    (call("relu", t([0.0, 2.0])), [t([0.0, 1.0])]),
    (call("vector_norm", t([0.0, 0.0])), [t([0.0, 0.0])]),
    (call("vector_norm", t([0.0, 0.0]), ord=3), [t([0.0, 0.0])]),
    (call("std", t([2.0, 2.0])), [t([0.0, 0.0])]),
    (call("std", t([2.0, None, 2.0])), [t([0.0, 0.0, 0.0])]),
    (call("logaddexp", t([-inf, -inf]), t([-inf, 0.5])), [t([0.0, 0.0]), t([0.0, 1.0])]),
    (call("logsumexp", t([-inf, -inf])), [t([0.0, 0.0])]),
    (call("logsumexp", t([-inf, None])), [t([0.0, 0.0])]),
    (call("maximum", t([-1.0, 1.0]), 0), [t([0.0, 1.0])]),
    (call("minimum", t([-1.0, 1.0]), t([0.0, 0.0])), [t([1.0, 0.0]), t([0.0, 1.0])]),
    (call("relu", t([-1.0, None])), [t([0.0, 0.0])]),
    (call("median", t([3.0, 1.0, 2.0])), [t([0.0, 0.0, 1.0])]),
    (call("prod", t([0.0, 3.0])), [t([3.0, 0.0])]),
    (
        call("scatter", t([None, 1.0]), t([0, 0, 1]), t([-inf, None, 2.0]), axis=0, reduce="max"),
        [t([0.0, 0.0]), t([1.0, 0.0, 1.0])],
    ),
    (
        call("select_assign", t([inf]), t([0, 0]), t([inf, None]), axis=0, reduce="min"),
        [t([0.5]), t([0.5, 0.0])],
    ),
    (
        call("scatter", t([1.0, 1.0]), t([1, 1]), t([3.0, 4.0]), axis=0, reduce="set"),
        [t([1.0, 0.0]), t([0.0, 1.0])],
    ),
    (
        call("select_assign", t([1.0, 1.0]), t([1, 1]), t([3.0, 4.0]), axis=0, reduce="set"),
        [t([1.0, 0.0]), t([0.0, 1.0])],
    ),
    of_gradient=True,
)
