"""Builds the timed calls of a variant: tensorops, hand-written peers and masked array libraries."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.harness import Call, Case, assert_agree, to_host_array
from benchmarks.masked_peers import MARRAY_NUMPY, MARRAY_TORCH
from benchmarks.sweep.frameworks import NAMESPACES
from benchmarks.sweep.operands import Operands
from benchmarks.sweep.sampling import OPERATORS, WORKLOADS, Variant
from benchmarks.sweep.workload import Function, Masked
from tensorops import MaskedTensor, get_ops

LIBRARIES = ("numpy.ma", "marray", "torch.masked")
_COMPILERS = {"torch": torch.compile, "jax": jax.jit}
_MASK_NAMES = {"x": "valid", "y": "y_valid"}
_DIFFERENTIATED = ("x", "y", "weight", "kernel", "scale")
_TORCH_MASKED_NAMES = {"max": "amax", "min": "amin", "cumulative_sum": "cumsum"}


def flatten_result(result: Any) -> list[Any]:
    """Return the plain and masked tensors of a result."""
    if isinstance(result, tuple | list) and not isinstance(result, Masked):
        return [leaf for item in result for leaf in flatten_result(item)]
    return [result]


def check_results(ours: Any, theirs: Any) -> None:
    """Raise unless the valid values agree, and the masks too where the peer returns one."""
    for our_leaf, other in zip(flatten_result(ours), flatten_result(theirs), strict=True):
        if isinstance(other, Masked):
            expected = np.broadcast_to(to_host_array(other.valid), other.values.shape)
            np.testing.assert_array_equal(to_host_array(our_leaf.valid), expected)
        assert_agree(our_leaf, _get_values(other) if isinstance(other, Masked) else other)


def _get_values(x: Any) -> Any:
    return x.values if isinstance(x, Masked | MaskedTensor) else x


def _get_operand_names(function: Function) -> list[str]:
    return list(inspect.signature(function).parameters)[1:]


def _mask_operands(call: Function, op: Function, wrap: Function) -> tuple[Function, list[str]]:
    """Return `call` as a function of plain operands, and their names. It masks `x` and `y`."""
    names = _get_operand_names(call)
    masked = [(index, _MASK_NAMES[name]) for index, name in enumerate(names) if name in _MASK_NAMES]
    start, stop = masked[0][0], masked[-1][0] + 1

    def call_unary(valid: Any, *operands: Any) -> Any:
        return call(op, *operands[:start], wrap(operands[start], valid=valid), *operands[stop:])

    def call_binary(valid: Any, y_valid: Any, *operands: Any) -> Any:
        x, y = wrap(operands[start], valid=valid), wrap(operands[start + 1], valid=y_valid)
        return call(op, *operands[:start], x, y, *operands[stop:])

    return call_unary if len(masked) == 1 else call_binary, [name for _, name in masked] + names


class CaseBuilder:
    """Holds the operands of one variant on its device, and binds functions to them."""

    def __init__(self, variant: Variant, seed: int, device: str | None = None) -> None:
        self.variant, self.device = variant, device
        self.workload, self.ops = WORKLOADS[variant.op], get_ops(variant.backend)
        self.operands = Operands(
            seed,
            variant.shape,
            variant.mask,
            variant.axis,
            self.workload.distribution,
            self.workload.channels_first,
        )
        self.get_operand = cache(self._convert_operand)

    def _convert_operand(self, name: str) -> Any:
        value = getattr(self.operands, name)
        if not isinstance(value, np.ndarray):
            return value
        if self.variant.backend == "jax" and value.dtype == np.int64:
            value = value.astype(np.int32)
        return self.ops.asarray(value, device=self.device)

    def build_case(self) -> Case:
        """Return the variant's calls. Each waits for its result."""
        variant, workload, ops = self.variant, self.workload, self.ops
        if variant.interface == "operator":
            op = OPERATORS[variant.op]
        else:
            op = getattr(MaskedTensor if variant.interface == "method" else ops, variant.op)
        function, names = _mask_operands(workload.call, op, MaskedTensor)
        cotangents = self._draw_cotangents(function, names)
        if cotangents:
            function, names = self._differentiate(function, names, cotangents, ops.grad)
        # Not `ops.jit`: on JAX each call would also time a traversal of this module's closures.
        compiler = _COMPILERS[variant.backend] if variant.mode == "compiled" else None
        ours = self._bind(function, names, compiler)
        peers = dict(self._generate_peers(cotangents))
        if (variant.size, variant.direction, variant.mode) == ("small", "forward", "eager"):
            expected = ours()
            peers |= {n: call for n, call in self._generate_libraries() if _agrees(expected, call)}
        if variant.backend == "jax":
            ours = _chain(ours, ops.synchronize)
            peers = {name: _chain(call, jax.block_until_ready) for name, call in peers.items()}
        elif variant.backend == "torch" and not self.get_operand("x").is_cpu:
            ours = _chain(ours, self._synchronize_torch)
            peers = {name: _chain(call, self._synchronize_torch) for name, call in peers.items()}
        return Case(variant.name, ours, peers, check=check_results)

    def _synchronize_torch(self, result: Any) -> Any:
        torch.accelerator.synchronize(self.device)
        return result

    def _bind(self, function: Function, names: list[str], compiler: Function | None) -> Call:
        """Return `function` bound to its operands. A compiler gets only the tensors as inputs."""
        operands = [self.get_operand(name) for name in names]
        if compiler is None:
            return partial(function, *operands)
        static = {i: value for i, value in enumerate(operands) if not hasattr(value, "dtype")}
        operand_count = len(operands)

        def call_with_tensors(*tensors: Any) -> Any:
            remaining = iter(tensors)
            return function(
                *[static[i] if i in static else next(remaining) for i in range(operand_count)]
            )

        tensors = [value for i, value in enumerate(operands) if i not in static]
        return partial(compiler(call_with_tensors), *tensors)

    def _draw_cotangents(self, function: Function, names: list[str]) -> dict[int, str]:
        """Add an operand per floating output of a backward variant, with 0 where it is masked out.

        Returns:
            The name of the operand, by the index of the output.
        """
        if self.variant.direction == "forward":
            return {}
        cotangents = {}
        for index, leaf in enumerate(flatten_result(self._bind(function, names, None)())):
            if self.ops.isdtype(leaf.dtype, "real floating"):
                valid = self.ops.to_numpy(self.ops.get_valid_mask(leaf))
                cotangents[index] = name = f"cotangent_{index}"
                setattr(self.operands, name, self.operands.draw_normal(*leaf.shape) * valid)
        return cotangents

    def _differentiate(
        self, function: Function, names: list[str], cotangents: dict[int, str], grad: Function
    ) -> tuple[Function, list[str]]:
        """Return the vector-Jacobian product of `function`, and the names of its operands."""
        operand_count, output_indices = len(names), list(cotangents)

        def compute_loss(*operands: Any) -> Any:
            leaves = flatten_result(function(*operands[:operand_count]))
            terms = [
                (_get_values(leaves[index]) * operands[operand_count + position]).sum()
                for position, index in enumerate(output_indices)
            ]
            return sum(terms[1:], terms[0])

        argnums = tuple(names.index(name) for name in _DIFFERENTIATED if name in names)
        return grad(compute_loss, argnums=argnums), [*names, *cotangents.values()]

    def _generate_peers(self, cotangents: dict[int, str]) -> Iterator[tuple[str, Call]]:
        backend = self.variant.backend
        functions = {"by hand": self.workload.native} | {
            name: peer.function
            for name, peer in self.workload.peers.items()
            if backend in peer.backends
        }
        for name, peer in functions.items():
            function, names = partial(peer, NAMESPACES[backend]), _get_operand_names(peer)
            if cotangents and "x" not in names:
                continue
            if backend == "torch" and self.variant.mode == "compiled" and name == "by hand":
                traced = function, names
                if cotangents:
                    traced = self._differentiate(*traced, cotangents, torch.func.grad)
                yield f"{name}, compiled", self._bind(*traced, torch.compile)
            if cotangents:
                grad = jax.grad if backend == "jax" else _make_autograd_function
                function, names = self._differentiate(function, names, cotangents, grad)
            compiler = jax.jit if backend == "jax" and self.workload.compilable else None
            call = self._bind(function, names, compiler)
            # bottleneck rejects empty slices, and `where=` can give them NaN gradients.
            if name == "by hand" or _is_defined(call, bool(cotangents)):
                yield name, call

    def _generate_libraries(self) -> Iterator[tuple[str, Call]]:
        """Yield the op in each masked array library. One that lacks it raises when called."""
        name, backend = self.variant.op, self.variant.backend
        if backend == "jax":
            return
        marray = MARRAY_NUMPY if backend == "numpy" else MARRAY_TORCH
        libraries = {
            "marray": (getattr(marray, name, None), lambda x, valid: marray.asarray(x, mask=valid))
        }
        if backend == "numpy":
            op = getattr(np.ma, name, getattr(np, name, None))
            libraries["numpy.ma"] = op, lambda x, valid: np.ma.MaskedArray(x, valid)
        elif op := getattr(torch.masked, _TORCH_MASKED_NAMES.get(name, name), None):
            options = {"correction": 0} if name in ("var", "std") else {}
            x, valid = self.get_operand("x"), self.get_operand("full_valid")
            yield "torch.masked", partial(op, x, self.variant.axis, mask=valid, **options)
        for library, (op, wrap) in libraries.items():
            if self.variant.interface == "operator":
                op = OPERATORS[name]
            function, names = _mask_operands(self.workload.call, op, wrap)
            # Their masks are true where masked out, and are inverted before the timed call.
            operands = [
                ~self.get_operand(n) if n in _MASK_NAMES.values() else self.get_operand(n)
                for n in names
            ]
            yield library, partial(function, *operands)


def _make_autograd_function(compute_loss: Function, argnums: tuple[int, ...]) -> Function:
    """Like `torch.func.grad`, but on `torch.autograd`, which is faster in eager code."""

    def compute_gradients(*operands: Any) -> Any:
        inputs = list(operands)
        for index in argnums:
            inputs[index] = inputs[index].detach().requires_grad_()
        differentiated = [inputs[index] for index in argnums]
        return torch.autograd.grad(compute_loss(*inputs), differentiated, materialize_grads=True)

    return compute_gradients


def _chain(call: Call, synchronize: Callable[[Any], Any]) -> Call:
    return lambda: synchronize(call())


def _is_defined(call: Call, is_gradient: bool) -> bool:
    """Return whether a peer accepts its operands, and gives a gradient without NaN."""
    try:
        result = call()
    except ValueError:
        return False
    return not (is_gradient and any(np.isnan(to_host_array(x)).any() for x in result))


def _agrees(expected: Any, call: Call) -> bool:
    """Return whether a library has the op, with the same masking rule."""
    try:
        check_results(expected, call())
    except Exception:
        return False
    return True
