"""Binds and checks the arguments of a native call, and passes them to a rule."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from tensorops.dtypes import SCALAR_KINDS
from tensorops.errors import MaskError
from tensorops.masked import MaskedTensor
from tensorops.masked.advice import SELECT_VALID, USE_RESULT
from tensorops.ops.literals import Literal

Rule = Callable[..., Any]
"""A function of `ops` and native parameters, by name. It returns None if it cannot apply."""
Arguments = dict[Any, Any]
"""A call's arguments by parameter name, or by position for those in `*args`."""

_COMMON_DEFAULTS = {
    "alpha": 1,
    "approximate": "none",
    "casting": "same_kind",
    "decimals": 0,
    "inplace": False,
    "keepdims": False,
    "order": "K",
    "requires_grad": False,
    "subok": True,
    "where": True,
}
"""Defaults of the keywords that a rule may omit. That of any other keyword is None."""
_WRITING_PARAMETERS = ("out", "inplace", "copy")
_SEQUENCE_PARAMETERS = ("arrays", "tensors", "tup")
_KEYWORD_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
_NOT_GIVEN = np._NoValue


class NativeCall:
    """A call of a native function, the `Ops` of its framework, and those of its operands."""

    def __init__(
        self,
        function: Any,
        native_ops: Any,
        ops: Any,
        args: Any,
        kwargs: Mapping[str, Any],
        is_native_backend: bool,
    ) -> None:
        self.function, self.native_ops, self.ops = function, native_ops, ops
        self.args, self.kwargs = args, kwargs
        self.is_native_backend = is_native_backend

    def run(self, arguments: Arguments) -> Any:
        """Call the native function, by position and keyword as the user did."""
        items, count = list(arguments.items()), len(self.args)
        args, kwargs = [value for _, value in items[:count]], dict(items[count:])
        return self.native_ops.kernels.quietly(lambda: self.function(*args, **kwargs))


class FunctionOverride:
    """A function override whose result is that of `rule`.

    `parameters` names the native positional parameters, by default those of `rule`, which receives
    only the ones that it declares. `operands` names those that hold data, by default the first, and
    `indices` those that select it. `unsupported` gives the only allowed value of some parameters.
    """

    name = ""

    def __init__(
        self,
        rule: Rule | None = None,
        *,
        parameters: str = "",
        operands: str = "",
        indices: str = "",
        unsupported: Mapping[str, Any] | None = None,
    ) -> None:
        spec = inspect.getfullargspec(rule or (lambda ops: None))
        self.rule, self.rule_parameters = rule, (*spec.args[1:], *spec.kwonlyargs)
        self.has_varargs = spec.varargs is not None
        self.positional = tuple(parameters.split() or spec.args[1:])
        self.parameters = (*self.positional, *spec.kwonlyargs)
        self.operands = tuple(operands.split()) or self.positional[:1]
        self.indices = tuple(indices.split())
        self.unsupported = ("out", "inplace", "where", "initial", *(unsupported or ()))
        self.defaults = {**_COMMON_DEFAULTS, **(unsupported or {})}

    def with_name(self, name: str) -> Self:
        """Return a copy whose errors name the function `name`."""
        named = copy.copy(self)
        named.name = name
        return named

    def __call__(self, *call: Any) -> Any:
        return self.dispatch_call(NativeCall(*call))

    def dispatch_call(self, call: NativeCall) -> Any:
        """Return the result of `call`, or raise `MaskError` if it has unsupported arguments."""
        result = self.compute_result(call, self.bind_arguments(call))
        if result is None:
            raise self.make_error("this form of the call", SELECT_VALID)
        return result

    def compute_result(self, call: NativeCall, arguments: Arguments) -> Any:
        """Return the result for bound arguments, or None if they are unsupported."""
        return self.apply_rule(call, arguments)

    def make_error(self, cause: str, advice: str) -> MaskError:
        """Return the error for an unsupported `cause`."""
        return MaskError(f"{self.name}: {cause} would drop the mask; {advice}")

    def accepts_parameter(self, call: NativeCall, name: str) -> bool:
        """Return whether `name` may have a value other than its default."""
        return name not in self.unsupported and self._resolve_alias(name) in self.parameters

    def bind_arguments(self, call: NativeCall) -> Arguments:
        """Return the checked arguments, with operands as tensors of the backend or scalars."""
        count = len(self.positional)
        if len(call.args) > count and not self.has_varargs:
            raise self.make_error(f"passing {len(call.args)} positional arguments", SELECT_VALID)
        keys: list[Any] = [self.positional[i] if i < count else i for i in range(len(call.args))]
        tensor_keys = (*self.operands, *self.indices, *keys[count:])
        arguments: Arguments = {}
        for key, value in (*zip(keys, call.args, strict=True), *call.kwargs.items()):
            if key in arguments:
                raise TypeError(f"{self.name}: got multiple values for argument {key!r}")
            arguments[key] = value
            if key in tensor_keys:
                continue
            if isinstance(value, MaskedTensor) and key != "out":
                raise self.make_error(f"a MaskedTensor as {key}", SELECT_VALID)
            if not (self.accepts_parameter(call, key) or self._is_default(key, value)):
                value_text = repr(value) if isinstance(value, (str, int, float)) else "..."
                advice = USE_RESULT if key in _WRITING_PARAMETERS else SELECT_VALID
                raise self.make_error(f"{key}={value_text}", advice)
        return {
            key: self._convert_argument(call.ops, key, value) if key in tensor_keys else value
            for key, value in arguments.items()
        }

    def apply_rule(self, call: NativeCall, arguments: Arguments) -> Any:
        """Return the result of the rule, or None if there is no rule."""
        if self.rule is None:
            return None
        if self.has_varargs:
            return self.rule(call.ops, *list(arguments.values())[: len(call.args)])
        given = {self._resolve_alias(key): x for key, x in arguments.items() if x is not _NOT_GIVEN}
        declared = {key: x for key, x in given.items() if key in self.rule_parameters}
        return self.rule(call.ops, **declared)

    def map_tensors(
        self, arguments: Arguments, on_operand: Rule, on_index: Rule | None = None
    ) -> Arguments:
        """Return `arguments` with each operand and index, unless a scalar, passed to a function."""
        mapped = dict(arguments)
        for key, value in arguments.items():
            if isinstance(key, int) or key in self.operands:
                mapped[key] = _map_argument(on_operand, value)
            elif on_index is not None and key in self.indices:
                mapped[key] = _map_argument(on_index, value)
        return mapped

    def _resolve_alias(self, key: Any) -> Any:
        """Return the name of the parameter, for the NumPy keywords that PyTorch accepts."""
        return key if key in self.parameters else _KEYWORD_ALIASES.get(key, key)

    def _is_default(self, key: str, value: Any) -> bool:
        default = self.defaults.get(key)
        if value is default or value is _NOT_GIVEN:
            return True
        return isinstance(value, (str, int, float, np.generic)) and bool(value == default)

    def _convert_argument(self, ops: Any, key: Any, value: Any) -> Any:
        is_tensor_list = isinstance(value, (list, tuple)) and any([is_tensor(x) for x in value])
        if key in _SEQUENCE_PARAMETERS or (isinstance(key, int) and is_tensor_list):
            return [self._convert_argument(ops, None, x) for x in value]
        if value is None or value is _NOT_GIVEN or type(value) in SCALAR_KINDS:
            return value
        if isinstance(value, np.generic):
            return value
        operand = ops._canonicalize_operand(self.name, value)
        if type(operand) is not Literal:
            return operand
        if key in self.indices:
            return value
        array = np.asarray(value)  # to NumPy, a list of floats is float64
        return ops.asarray(array if ops.supports(array.dtype) else value)


class Operator(FunctionOverride):
    """The function through which a native tensor reports an operator, as in `tensor + masked`.

    An operator is the op of the same meaning on every backend. A call that no operator makes,
    with a keyword or with an operand outside `left_types` on the left, goes to `fallback`.
    """

    def __init__(
        self,
        operation: Rule,
        fallback: FunctionOverride | None = None,
        left_types: tuple[type, ...] = (object,),
    ) -> None:
        super().__init__()
        self.operation, self.fallback, self.left_types = operation, fallback, left_types

    def dispatch_call(self, call: NativeCall) -> Any:
        if len(call.args) == 2 and not call.kwargs and isinstance(call.args[0], self.left_types):
            return self.operation(call.ops, *call.args)
        if self.fallback is None:
            return super().dispatch_call(call)
        return self.fallback.dispatch_call(call)


class Unsupported(FunctionOverride):
    """A function that has no override, and for which the general advice is not specific enough."""

    def __init__(self, advice: str) -> None:
        super().__init__()
        self.advice = advice

    def dispatch_call(self, call: NativeCall) -> Any:
        raise self.make_error("this function", self.advice)


def is_tensor(x: Any) -> bool:
    """Return whether `x` is a plain or masked tensor, and not a NumPy scalar."""
    return hasattr(x, "dtype") and not isinstance(x, np.generic)


def _map_argument(function: Rule, value: Any) -> Any:
    if isinstance(value, list):
        return [function(x) if is_tensor(x) else x for x in value]
    return function(value) if is_tensor(value) else value
