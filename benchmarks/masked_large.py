"""Masked ops on medium and large tensors. Every time includes building the masked object."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import torch

from benchmarks import masked_peers
from benchmarks.harness import Case, Group
from benchmarks.inputs import (
    Scenario,
    generate_large_scenarios,
    generate_medium_scenarios,
    random_normal,
)
from tensorops import MaskedTensor, get_ops

REDUCTIONS = ("sum", "mean", "var", "std", "min", "max", "argmin", "argmax")
_LIBRARIES = ("numpy.ma", "marray", "torch.masked")


def _reduce(ops: Any, op: str, x: Any, valid: Any, axis: int, as_method: bool = False) -> Any:
    masked = x if valid is None else MaskedTensor(x, valid=valid)
    result = getattr(masked, op)(axis) if as_method else getattr(ops, op)(masked, axis=axis)
    return ops.synchronize(result)


def reduction_cases(
    backend: str, names: tuple[str, ...] = REDUCTIONS, scenarios: Iterable[Scenario] | None = None
) -> Iterator[Case]:
    """Yield each reduction in each scenario, as a function and as a method alternately."""
    ops, peers = get_ops(backend), getattr(masked_peers, f"make_{backend}_peers")
    for scenario_index, scenario in enumerate(
        scenarios or generate_large_scenarios(allow_float64=ops.supports("float64"))
    ):
        x, valid, full = scenario.to_backend(ops)
        for op in names:
            yield Case(
                f"{op} {scenario.name}",
                partial(_reduce, ops, op, x, valid, scenario.axis, scenario_index % 2 == 1),
                peers(op, x, valid if backend == "jax" else full, scenario.axis),
                floor=partial(_reduce, ops, op, x, None, scenario.axis),
            )


def medium_cases(*, libraries: bool) -> Iterator[Case]:
    """Yield reductions of medium tensors, against the masked array libraries or the other peers."""
    for backend in ("numpy", "torch"):
        for case in reduction_cases(backend, scenarios=generate_medium_scenarios()):
            names = [name for name in case.peers if (name in _LIBRARIES) == libraries]
            peers = {name: case.peers[name] for name in names}
            yield Case(f"{backend} {case.name}", case.ours, peers)


def _make_softmax_peers(backend: str, x: Any, valid: Any, axis: int) -> dict[str, Any]:
    if backend == "numpy":
        return {"by hand": lambda: scipy.special.softmax(np.where(valid, x, -np.inf), axis)}
    return {
        "by hand": lambda: torch.softmax(torch.where(valid, x, -math.inf), axis),
        "torch.masked": lambda: torch.masked.softmax(x, axis, mask=valid),
    }


def softmax_cases(backend: str) -> Iterator[Case]:
    """Yield a masked softmax in each scenario."""
    ops = get_ops(backend)
    for scenario in generate_large_scenarios():
        x, valid, _ = scenario.to_backend(ops)
        ours = partial(_reduce, ops, "softmax", x, valid, scenario.axis)
        yield Case(scenario.name, ours, _make_softmax_peers(backend, x, valid, scenario.axis))


def _compute_gradient(x: Any, mean: Any) -> Any:
    return torch.autograd.grad(mean().sum(), x)


def backward_mean_cases() -> Iterator[Case]:
    """Yield the forward and backward pass of a masked mean on PyTorch."""
    ops = get_ops("torch")
    for scenario in generate_large_scenarios():
        x, valid, full = scenario.to_backend(ops)
        x.requires_grad_()
        peers = masked_peers.make_torch_peers("mean", x, full, scenario.axis)
        del peers["marray"]  # its result is not a tensor
        yield Case(
            scenario.name,
            partial(_compute_gradient, x, partial(_filled_mean, x, valid, scenario.axis)),
            {name: partial(_compute_gradient, x, mean) for name, mean in peers.items()},
        )


def _filled_mean(x: Any, valid: Any, axis: int) -> Any:
    return MaskedTensor(x, valid=valid).mean(axis).filled(0.0)


def _elementwise(ops: Any, formula: Any, operands: list[tuple[Any, Any]]) -> Any:
    tensors = [x if valid is None else MaskedTensor(x, valid=valid) for x, valid in operands]
    return ops.synchronize(formula(ops, *tensors))


def elementwise_cases() -> Iterator[Case]:
    """Yield elementwise ops and operators, against the same op without masks."""
    formulas = {
        "a + b": lambda ops, a, b: a + b,
        "a * 2": lambda ops, a, b: a * 2,
        "a / b": lambda ops, a, b: a / b,
        "a < b": lambda ops, a, b: a < b,
        "exp": lambda ops, a, b: ops.exp(a),
        "clamp": lambda ops, a, b: ops.clamp(a, -1, 1),
    }
    scenarios = list(generate_large_scenarios(allow_float64=False))
    for backend in ("numpy", "torch", "jax"):
        ops = get_ops(backend)
        for scenario in (scenarios[0], scenarios[5]):
            a, valid, _ = scenario.to_backend(ops)
            b, other = ops.asarray(random_normal(a.shape)), ops.asarray(scenario.valid[::-1].copy())
            for name, formula in formulas.items():
                yield Case(
                    f"{backend} {name} {scenario.name.partition(' axis')[0]}",
                    partial(_elementwise, ops, formula, [(a, valid), (b, other)]),
                    {"unmasked": partial(_elementwise, ops, formula, [(a, None), (b, None)])},
                )


GROUPS = [
    Group("Large masked reductions, NumPy", 5, partial(reduction_cases, "numpy")),
    Group("Large masked reductions, PyTorch", 5, partial(reduction_cases, "torch")),
    Group("Large masked reductions, JAX", 2, partial(reduction_cases, "jax")),
    Group(
        "Medium masked reductions, against masked arrays", 1, partial(medium_cases, libraries=True)
    ),
    Group("The same against bottleneck and by hand", 1, partial(medium_cases, libraries=False)),
    Group("Masked median, NumPy", 2, partial(reduction_cases, "numpy", ("median",))),
    Group("Masked median, PyTorch", 2, partial(reduction_cases, "torch", ("median",))),
    Group("Masked softmax, NumPy", 2, partial(softmax_cases, "numpy")),
    Group("Masked softmax, PyTorch", 2, partial(softmax_cases, "torch")),
    Group("Masked mean with backward pass, PyTorch", 2, backward_mean_cases),
    Group("Large masked elementwise ops against unmasked", 1 / 1.5, elementwise_cases),
]
