"""All variants of each workload, and the seeded sample of them that a run measures."""

import itertools
import operator
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.sweep import elementwise, layers, reductions, structure
from benchmarks.sweep.operands import SIZES, draw_shape
from tensorops import MaskedTensor
from tensorops.ops import FAMILIES

BACKENDS = ("numpy", "torch", "jax")
WORKLOADS = elementwise.WORKLOADS | structure.WORKLOADS | reductions.WORKLOADS | layers.WORKLOADS
OPERATORS = {
    name: getattr(operator, function)
    for name, function in (
        pair.split(":")
        for pair in "add:add subtract:sub multiply:mul divide:truediv pow:pow remainder:mod "
        "floor_divide:floordiv negative:neg positive:pos abs:abs bitwise_invert:invert "
        "bitwise_and:and_ bitwise_or:or_ bitwise_xor:xor bitwise_left_shift:lshift "
        "bitwise_right_shift:rshift equal:eq not_equal:ne less:lt less_equal:le greater:gt "
        "greater_equal:ge matmul:matmul slice:getitem".split()
    )
}
_FAMILY_BY_OP = {name: family for family, names in FAMILIES.items() for name in names}
_TORCH_COMPILE_WEIGHT = 0.05
"""The relative probability of a `torch.compile` variant, which takes seconds to compile."""


class Variant(NamedTuple):
    """One way to run an op. `-k` matches the value of each field."""

    op: str
    family: str
    backend: str
    size: str
    shape: tuple[int, ...]
    mask: str
    axis: int
    interface: str
    direction: str
    mode: str

    @property
    def name(self) -> str:
        """The fields that identify the variant, as text."""
        shape = "x".join(map(str, self.shape))
        return (
            f"{self.op} {self.backend} {self.size} {shape} {self.mask} axis={self.axis} "
            f"{self.interface} {self.direction} {self.mode}"
        )


def generate_variants(op: str, backend: str, seed: int) -> Iterator[Variant]:
    """Yield every variant of `op`. NumPy has no compiler, and no native gradient as a peer."""
    workload = WORKLOADS[op]
    interfaces = ["function"] + ["method"] * hasattr(MaskedTensor, op)
    interfaces += ["operator"] * (op in OPERATORS)
    has_gradient = workload.differentiable and workload.distribution not in ("bool", "integer")
    directions, modes = ["forward"], ["eager"]
    if backend != "numpy":
        directions += ["backward"] * has_gradient
        modes += ["compiled"] * workload.compilable
    for size, rank in itertools.product(SIZES, workload.ranks):
        if (size == "narrow" and rank == 2) or (size == "small" and rank != workload.ranks[0]):
            continue
        shape = draw_shape(seed, size, rank)
        axes = range(rank) if workload.axis is None else [workload.axis % rank]
        for fields in itertools.product(workload.masks, axes, interfaces, directions, modes):
            yield Variant(op, _FAMILY_BY_OP[op], backend, size, shape, *fields)


def sample_variants(
    seed: int, draw_count: int, keywords: Sequence[str] = (), backends: Sequence[str] = BACKENDS
) -> list[Variant]:
    """Return up to `draw_count` variants per op and backend, of those with all `keywords`.

    The order of an op's variants depends only on `seed`, so more draws extend the same sample.
    """
    sample = []
    for op, backend in itertools.product(WORKLOADS, backends):
        rng = random.Random(f"{seed} {op} {backend}")
        variants = list(generate_variants(op, backend, seed))
        sizes = [variant.size for variant in variants]
        # Weighted sampling without replacement, in which every size is equally likely.
        keys = {
            variant: rng.expovariate(_get_weight(variant) / sizes.count(variant.size))
            for variant in variants
        }
        matches = [v for v in variants if set(keywords) <= {v.family, *v.name.split()}]
        sample += sorted(matches, key=keys.__getitem__)[:draw_count]
    return sample


def _get_weight(variant: Variant) -> float:
    return _TORCH_COMPILE_WEIGHT if (variant.backend, variant.mode) == ("torch", "compiled") else 1
