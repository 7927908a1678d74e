"""MaskedTensor is a pytree however the packages were imported."""

import pytest

PROGRAMS = {
    "jax": "print(jax.jit(lambda x: x * 2)(tensorops.MaskedTensor([1, 2], valid=[1, 0])).tolist())",
    "torch": "x = tensorops.MaskedTensor([1, 2], valid=[1, 0]); "
    "print(torch.utils._pytree.tree_map(torch.from_numpy, x).__mul__(2).tolist())",
}


@pytest.mark.parametrize("framework", PROGRAMS)
@pytest.mark.parametrize(
    "imports", ["{0}, tensorops", "tensorops, {0}", "tensorops_{0}.kernels, tensorops, {0}"]
)
def test_any_order(run_python, framework, imports):
    program = f"""
        import sys, warnings
        warnings.filterwarnings("error", "tensorops")
        import {imports.format(framework)}
        {PROGRAMS[framework]}
        print(sorted({{"torch", "jax", "numba"}} & set(sys.modules)))
    """
    assert run_python(program).splitlines() == ["[2, None]", str([framework])]


def test_torch_imported_by_array_api_compat(run_python):
    program = f"""
        import tensorops, array_api_compat.torch, torch
        {PROGRAMS["torch"]}
    """
    assert run_python(program) == "[2, None]"


def test_a_submodule_imported_after_first_use(run_python):
    program = """
        import tensorops
        x = tensorops.MaskedTensor([1, 2], valid=[1, 0]) + 1
        from jax.tree_util import tree_leaves
        print(len(tree_leaves(x)))
    """
    assert run_python(program) == "2"
