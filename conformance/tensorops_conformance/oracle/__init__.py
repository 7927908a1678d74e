"""The reference implementation of each op, in plain Python.

Nothing here imports NumPy or tensorops. Each function has its op's name and signature and takes
an `Array` for a tensor. `None` marks a masked-out element, so one function defines both the
plain and the masked rule. Every module here is searched for such functions, and for a dict
`OPS` of further callables by op name.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .dtypes import EVALUATION, Evaluation

_SUPPORT_MODULES = ("arrays", "dtypes", "exact", "scalars")


def _discover_functions() -> dict[str, Callable[..., Any]]:
    functions: dict[str, Callable[..., Any]] = {}
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    for name in (name for name in names if name not in _SUPPORT_MODULES):
        module = importlib.import_module(f"{__name__}.{name}")
        found = dict(getattr(module, "OPS", {}))
        for op, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and not op.startswith("_"):
                found[op] = function
        if duplicates := sorted(found.keys() & functions.keys()):
            raise ValueError(f"{module.__name__} redefines {duplicates}")
        functions |= found
    return functions


FUNCTIONS = _discover_functions()


@dataclass(frozen=True)
class Raises:
    """The call must raise an exception of one of these names."""

    errors: tuple[str, ...]


def evaluate(
    op: str, args: Sequence[Any], kwargs: Mapping[str, Any], index_dtype: str, rounding: bool = True
) -> Any:
    """Return what the call must return, or a `Raises`."""
    return evaluate_function(lambda: FUNCTIONS[op](*args, **kwargs), index_dtype, rounding)


def evaluate_function(function: Callable[[], Any], index_dtype: str, rounding: bool = True) -> Any:
    """Return the result of `function`, or a `Raises` if one of its `require`s fails."""
    evaluation = Evaluation(index_dtype, rounding)
    token = EVALUATION.set(evaluation)
    try:
        result = function()
    except Exception:
        if not evaluation.errors:
            raise
    finally:
        EVALUATION.reset(token)
    return Raises(tuple(dict.fromkeys(evaluation.errors))) if evaluation.errors else result
