"""The suite covers every op, and its oracle is independent and correct."""

import ast
import re
import sys
from pathlib import Path

import pytest

from tensorops import get_ops
from tensorops.ops import FAMILIES, OP_NAMES
from tensorops_conformance import oracle
from tensorops_conformance.backend import Backend
from tensorops_conformance.checks import Settings, check_op
from tensorops_conformance.checks.scripts import SCRIPTS
from tensorops_conformance.generators import DECLARATIONS, DRAWN_OPS, EXAMPLES
from tensorops_conformance.generators.registry import declare
from tensorops_conformance.oracle import exact
from tensorops_conformance.oracle.arrays import Array
from tensorops_conformance.rules import RULES


def test_every_inexact_op_has_a_hard_data_case():
    inexact = [op for op in DRAWN_OPS if DECLARATIONS[op].error_scale is not None]
    assert "sum" in inexact
    assert [op for op in inexact if not DECLARATIONS[op].hard_data] == []


def test_the_view_ops_are_those_of_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "semantics.md").read_text()
    (sentence,) = re.findall(r"^These ops may return a view:(.*?)\.\s", manual, re.M | re.S)
    view_ops = {op for op in DECLARATIONS if DECLARATIONS[op].may_return_view}
    assert set(re.findall(r"`(\w+)[^`]*`", sentence)) - {"copy"} == view_ops


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (exact.compute_sum, ([(1e300, 1), (0.5, 3), (-1e300, 1)],), 1.5),
        (exact.compute_mean, ([(1e308, 10**6)],), 1e308),
        (exact.compute_var, ([(2**62 + 1, 1), (2**62 + 3, 1)], 1), 2),
        (exact.compute_var, ([(1 + 1j, 1), (-1 - 1j, 1)],), 2),
        (exact.compute_std, ([(101325.25, 5000), (101325.375, 5000)],), 0.0625),
        (exact.compute_vector_norm, ([(3e-200, 1), (2e-200, 4)],), 5e-200),
        (exact.compute_quantile, ([(100, 1000), (0, 999_000)], 0.999), 0.1),
        (exact.compute_logsumexp, ([(1000.0, 2)],), 1000.693147181),
        (exact.compute_log_softmax, (0.0, [(0.0, 70_000)]), -11.156250521),
        (exact.compute_softmax, (1e38, [(1e38, 4), (-1e38, 1)]), 0.25),
        (exact.compute_layer_norm, (3.0, [(1.0, 9), (3.0, 9)], 3.0, 4.0, 1.0), 3),
        (exact.differentiate_var, (3.0, [(1.0, 2), (3.0, 2)]), 0.5),
        (exact.differentiate_std, (5.0, [(1.0, 2), (5.0, 2)]), 0.25),
        (exact.differentiate_vector_norm, (3e200, [(3e200, 1), (4e200, 1)]), 0.6),
        (exact.differentiate_layer_norm, (3.0, 1.0, [(1.0, 1), (3.0, 1)], [0.0, 1.0], 3), 0.1875),
    ],
)
def test_exact_statistics(function, arguments, expected):
    assert float(function(*arguments).value) == pytest.approx(expected, rel=1e-9, abs=0)


def test_the_cases_are_exactly_the_public_ops():
    ops = get_ops("numpy")
    methods = {
        name for name in dir(type(ops)) if name[0] != "_" and callable(getattr(type(ops), name))
    }
    assert methods == set(OP_NAMES) == set(DECLARATIONS) == {*DRAWN_OPS, *SCRIPTS}
    assert set(EXAMPLES) <= set(DRAWN_OPS) <= set(oracle.FUNCTIONS)


@pytest.mark.parametrize("op", [op for op in DECLARATIONS if DECLARATIONS[op].takes_tensor])
def test_every_op_that_takes_a_tensor_has_a_masked_case(op):
    if op in DRAWN_OPS:
        assert check_op(Backend(get_ops("numpy")), op, Settings(1, modes=("masked",)))["masked"]
    else:
        assert any("MaskedTensor(" in line for script in SCRIPTS[op] for line in script.lines)


def test_reductions_and_contractions_declare_padding():
    ops = [*FAMILIES["reduction"], *FAMILIES["contraction"]]
    assert [op for op in ops if not DECLARATIONS[op].padding] == []


def test_an_op_cannot_be_declared_twice():
    with pytest.raises(ValueError, match="sum is declared twice"):
        declare("sum", None, hard_data=None)


def test_every_literal_case_names_a_rule():
    cases = [case for table in (EXAMPLES, SCRIPTS) for cases in table.values() for case in cases]
    assert {case.rule for case in [*cases, *DECLARATIONS.values()]} <= set(RULES)


def test_the_oracle_imports_only_the_standard_library():
    files = list(Path(oracle.__file__).parent.glob("*.py"))
    imported = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            imported.add("." * node.level + (node.module or ""))
    assert "math" in imported
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names


def to_comparable(expected_result):
    if isinstance(expected_result, Array):
        return (
            expected_result.shape,
            expected_result.dtype,
            [repr(value) for value in expected_result.data],
        )
    if isinstance(expected_result, dict):
        return {name: to_comparable(part) for name, part in expected_result.items()}
    return expected_result


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_the_oracle_gives_the_literal_results(index_dtype):
    for example in (each for cases in EXAMPLES.values() for each in cases if not each.of_gradient):
        found, literal = (
            example.call.compute_expected(index_dtype),
            example.compute_expected(index_dtype),
        )
        assert to_comparable(found) == to_comparable(literal), example.call
