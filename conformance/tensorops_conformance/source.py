"""Ordinary functions as parts of programs, so that a failure prints the code that ran."""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def get_source(function: Callable[..., Any]) -> str:
    """Return the definition of `function`, without decorators and parameter annotations.

    It may use only the globals of `Backend.preamble`, and must import anything else itself.
    """
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list = []
    for node in ast.walk(definition):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(definition)
