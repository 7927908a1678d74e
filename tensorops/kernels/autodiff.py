"""Reverse-mode differentiation, as a transformation of the kernels of a backend that lacks it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Concatenate

from tensorops.dtypes import FLOAT
from tensorops.errors import UnsupportedError
from tensorops.kernels.base import Kernels
from tensorops.kernels.decompositions import KERNELS
from tensorops.kernels.primitives import Primitives
from tensorops.kernels.runtime import LOOP_STATE, Runtime
from tensorops.kernels.standard import ELEMENTWISE_KERNELS, Array
from tensorops.kernels.tape import (
    OPEN_TAPES,
    Node,
    Pullback,
    Tape,
    VariableBase,
    backpropagate,
    detach,
)

type Vjp = tuple[Array, Sequence[Pullback | None]]
"""A result, and a pullback for each leading argument, or each item of a first that is a list.

A pullback of None, or none at all, means that no gradient flows to that argument.
"""

VJP_RULES: dict[str, Callable[..., Vjp]] = {}


def vjp_rule[**P](
    kernel: Callable[Concatenate[Any, P], Any],
) -> Callable[[Callable[Concatenate[Kernels, P], Vjp]], None]:
    """Return a decorator that registers the vector-Jacobian product of a kernel.

    Each primitive with a floating result has one. A decomposition has one only for speed, which may
    decline by returning `NotImplemented`. The rule computes the result too. It must use only
    kernels and operators, through which an outer `grad` differentiates it.
    """
    return lambda rule: VJP_RULES.__setitem__(kernel.__name__, rule)


def pass_through(gradient: Array) -> Array:
    """The pullback of a kernel that only copies, casts or broadcasts its operand."""
    return gradient


class AutodiffKernels(Kernels):
    """The kernels of `base`, for variables too. A call without a variable goes to `base`."""

    def __init__(self, base: Kernels) -> None:
        self.base, self.variable_type = base, VariableBase._get_class(base.tensor_types[0])
        self.tensor_types = (*base.tensor_types, self.variable_type)
        for name in _PROPERTIES:
            setattr(self, name, getattr(base, name))
        for name in _QUERIES:
            setattr(self, name, partial(_call_detached, getattr(base, name)))
        for name in (*_PRIMITIVES, "to_device", "require"):
            setattr(self, name, self._transform(name, getattr(base, name), None))
        for name, kernel in KERNELS.items():
            setattr(self, name, self._transform(name, partial(kernel, base), kernel.default))

    def _transform(
        self, name: str, call_base: Callable[..., Any], default: Callable[..., Any] | None
    ) -> Callable[..., Any]:
        variable_type, rule = self.variable_type, VJP_RULES.get(name)

        def call(*args: Any, **options: Any) -> Any:
            is_variadic = type(args[0]) in (list, tuple) and name in ("concat", "stack")
            operands = args[0] if is_variadic else args
            tape = None
            for x in operands:
                if type(x) is variable_type:
                    if tape is None or x._tape.level > tape.level:
                        tape = x._tape
                elif default is not None and callable(x):  # which may capture variables
                    return default(self, *args, **options)
            if tape is None:
                return call_base(*args, **options)
            if rule is None and default is not None:
                return default(self, *args, **options)
            if tape.is_nested:
                inner = [x._values if _is_on_tape(x, tape) else x for x in operands]
            else:
                inner = [detach(x) if type(x) is variable_type else x for x in operands]
            inner_args = (inner, *args[1:]) if is_variadic else inner
            if rule is None or tape not in OPEN_TAPES:
                result = call(*inner_args, **options)
                if tape in OPEN_TAPES and self._is_floating(result):
                    raise UnsupportedError(f"grad: the kernel {name} has no gradient")
                return result
            vjp = rule(self if tape.is_nested else self.base, *inner_args, **options)
            if vjp is NotImplemented and default is not None:
                return default(self, *args, **options)
            result, pullbacks = vjp
            edges = [
                (x._node, pullback)
                for x, pullback in zip(operands, pullbacks, strict=False)
                if pullback is not None and type(x) is variable_type and x._tape is tape
            ]
            dtype = self.dtype_info_by_native[result.dtype]
            if not edges or dtype.kind < FLOAT:
                return result
            return variable_type(result, Node(result.shape, dtype, edges), tape)

        return call

    def _is_floating(self, x: Any) -> bool:
        return isinstance(x, self.tensor_types) and self.dtype_of(x).kind >= FLOAT

    def to_numpy(self, x: Array) -> Any:
        """Return the values on the host, detached from any gradient."""
        return self.base.to_numpy(detach(x))

    def from_numpy(self, array: Any, device: Any) -> Array:
        """Return a constant."""
        return self.base.from_numpy(array, device)

    @property
    def index_dtype(self) -> Any:
        """That of `base`."""
        return self.base.index_dtype

    @property
    def widest_float(self) -> Any:
        """That of `base`."""
        return self.base.widest_float

    def quietly(self, kernel: Callable[..., Any], *args: Any) -> Any:
        """Call `kernel` without floating-point warnings."""
        with self.base.quiet():
            return kernel(*args)

    def tracks_gradient(self, x: Array) -> bool:
        """Return whether `x` is a variable."""
        return type(x) is self.variable_type

    def stop_gradient(self, x: Array) -> Array:
        """Return the native tensor in `x`."""
        return detach(x)

    def replace_value(self, x: Array, value: Array) -> Array:
        """Return the constant `value` with the gradient of `x`."""
        if not isinstance(x, VariableBase):
            return value
        return self.variable_type(self.replace_value(x._values, value), x._node, x._tape)

    def value_and_grad(
        self, function: Callable[[list[Array]], tuple[Array, list[Array]]], inputs: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """Return the extra outputs of `function`, and the gradients of its first, a scalar."""
        tape = Tape()
        nodes = [Node(x.shape, self.dtype_of(x), ()) for x in inputs]
        variables = [self.variable_type(*pair, tape) for pair in zip(inputs, nodes, strict=True)]
        LOOP_STATE.depth += 1  # a pullback may need a tensor that the function would donate
        OPEN_TAPES.add(tape)
        try:
            objective, extra = function(variables)
        finally:
            LOOP_STATE.depth -= 1
            OPEN_TAPES.remove(tape)
        totals = {}
        if _is_on_tape(objective, tape):
            seed = self.full_like(objective, 1, self.dtype_of(objective))
            with self.quiet():
                totals = backpropagate(self if tape.is_nested else self.base, objective._node, seed)
        gradients = [
            self.cast(totals[node], node.dtype)
            if node in totals
            else self.full_like(x, 0, node.dtype)
            for x, node in zip(inputs, nodes, strict=True)
        ]
        return [x._values if _is_on_tape(x, tape) else x for x in extra], gradients


def _is_on_tape(x: Any, tape: Tape) -> bool:
    return isinstance(x, VariableBase) and x._tape is tape


def _call_detached(query: Callable[..., Any], *args: Any) -> Any:
    return query(*map(detach, args))


_PROPERTIES = """
    name native dtype_info_by_native clips_slices is_lazy single_device storage_dtypes is_compiling
    quiet enable_64_bits check_dtype devices resolve_device narrow_host_array
""".split()  # noqa: SIM905
_QUERIES = """
    device_of get_widest_float is_cheap_to_read is_colocated is_concrete is_on_host
    match_mask_layout materialize_arrays synchronize full_like make_scalar
""".split()  # noqa: SIM905
"""Kernels whose results have no gradient."""
_PRIMITIVES = {name for name in (*ELEMENTWISE_KERNELS, *dir(Primitives)) if name[0] != "_"} - {
    *_QUERIES,
    "plain",
    "dtype_of",
}


@vjp_rule(Runtime.to_device)
def _to_device_vjp(k: Kernels, x: Array, device: Any) -> Vjp:
    source = k.device_of(x)
    return k.to_device(x, device), [lambda gradient: k.to_device(gradient, source)]


VJP_RULES["require"] = lambda k, *args: (k.require(*args), [pass_through])
