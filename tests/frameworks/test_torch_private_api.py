"""The private PyTorch names in `private_api` exist, and no other source file uses one."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad

from tensorops import MaskedTensor
from tensorops_torch import private_api  # The import fails if the target of an alias is missing.

ROOT = Path(__file__).parents[2]
PRIVATE_PATH = re.compile(r"torch(\.\w+)*\._(?!_)\w+(\.\w+)*")
PRIVATE_TENSOR_ATTRIBUTES = {
    name for name in dir(torch.Tensor) if re.match("_[^_]", name) and name not in dir(MaskedTensor)
}


def test_the_patched_functions_exist():
    for module_name, functions in private_api.TRAVERSALS.items():
        for name in functions:
            assert callable(getattr(import_module(module_name), name))


def test_the_dynamo_names_exist():
    assert callable(import_module(private_api.DYNAMO_MODULE).disable)
    module = import_module(private_api.DYNAMO_BUILTIN_MODULE)
    assert isinstance(getattr(module, private_api.DYNAMO_BUILTIN_CLASS), type)
    assert isinstance(getattr(module, private_api.DYNAMO_REFLECTED_METHODS), dict)


def test_assume_constant_result_sets_the_attribute_that_pytorch_sets():
    actual = vars(private_api.assume_constant_result(lambda: 0))
    expected = vars(torch.compiler.assume_constant_result(lambda: 0))
    assert actual and actual.items() <= expected.items()


def test_is_forward_mode():
    with forward_ad.dual_level():
        assert private_api.is_forward_mode()
    assert not private_api.is_forward_mode()


def find_private_names(source):
    """Return the private PyTorch names in the imports, attributes and strings of `source`."""
    nodes, imports = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imports |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    paths = list(imports.values())
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            paths.append(node.value)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            root, _, attributes = ast.unparse(node).partition(".")
            paths.append(f"{imports.get(root, root)}.{attributes}")
            if node.attr in PRIVATE_TENSOR_ATTRIBUTES and root != "self":
                paths.append(f"torch.Tensor.{node.attr}")
    return [path for path in paths if PRIVATE_PATH.fullmatch(path)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import torch._dynamo", "torch._dynamo"),
        ("from torch.utils import _pytree", "torch.utils._pytree"),
        ("from torch import autograd as a; a._level", "torch.autograd._level"),
        ("torch._C.DispatchKey", "torch._C"),
        ("sys.modules['torch._ops']", "torch._ops"),
        ("x._is_zerotensor()", "torch.Tensor._is_zerotensor"),
    ],
)
def test_find_private_names(source, expected):
    assert find_private_names(source) == [expected]


def test_no_other_source_file_uses_a_private_name():
    files = [
        path
        for directory in ("tensorops", "backends", "conformance")
        for path in (ROOT / directory).rglob("*.py")
        if find_private_names(path.read_text(encoding="utf-8"))
    ]
    assert files == [ROOT / "backends" / "tensorops_torch" / "private_api.py"]
