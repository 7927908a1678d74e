"""Sparse to dense, strided storage and labeled blocks, against the usual alternative for each.

The qm7 map is read from the directory `TENSOROPS_DATA`; without it, one of its size is generated.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import metatensor_operations
import numpy as np
import scipy.sparse

from benchmarks.harness import Case, Group, assert_agree
from tensorops import get_ops, labeled, sparse_to_dense_mask
from tensorops.labeled import Labels, TensorBlock, TensorMap, from_metatensor, to_metatensor
from tensorops.strided import Buffer

IDS, ROWS, REQUESTED_IDS = 1_000_000, 20_000, 256


def densify_with_searchsorted(ids: Any, values: Any, lengths: Any, mask: Any) -> Any:
    """Return the dense output, as one writes it with NumPy alone."""
    order = np.argsort(mask)
    columns = order[np.minimum(np.searchsorted(mask[order], ids), len(mask) - 1)]
    hits = np.flatnonzero(mask[columns] == ids)
    output = np.zeros((len(lengths), len(mask)), values.dtype)
    output[np.repeat(np.arange(len(lengths)), lengths)[hits], columns[hits]] = values[hits]
    return output


def densify_with_scipy(ids: Any, values: Any, lengths: Any, mask: Any, vocabulary: int) -> Any:
    """Return the dense output as columns of a CSR matrix, without a presence mask."""
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    return scipy.sparse.csr_array((values, ids, bounds), (len(lengths), vocabulary))[
        :, mask
    ].toarray()


def sparse_cases(peer: str, vocabularies: list[int]) -> Iterator[Case]:
    """Yield a case per number of possible ids. No row repeats an id, which SciPy would add up."""
    random = np.random.default_rng(0)
    for vocabulary in vocabularies:
        pool = random.choice(vocabulary, min(vocabulary, 100_000), replace=False)
        lengths = random.multinomial(IDS, np.full(ROWS, 1 / ROWS))
        ids = np.concatenate([random.choice(pool, n, replace=False) for n in lengths])
        values, mask = random.random(IDS, "float32"), pool[:REQUESTED_IDS]
        call = (
            densify_with_searchsorted
            if peer == "searchsorted"
            else partial(densify_with_scipy, vocabulary=vocabulary)
        )
        yield Case(
            f"numpy, ids below {vocabulary:.0e}",
            partial(sparse_to_dense_mask, ids, values, 0.0, lengths, mask=mask),
            {peer: partial(call, ids, values, lengths, mask)},
            check=lambda ours, theirs: assert_agree(ours[0], theirs),
        )


def append_in_place(ops: Any, row: Any, steps: int) -> Any:
    """Return `steps` rows, appended one at a time to a buffer."""
    buffer = Buffer(ops, 0)
    for step in range(steps):
        buffer.reshape((step + 1, len(row)))
        buffer[step] = row
    return ops.synchronize(buffer.tensor)


def append_by_concat(ops: Any, concat: Any, row: Any, steps: int) -> Any:
    """Return the same by the framework's own concatenation, as a key-value cache often grows."""
    cache = row = row[None]
    for _ in range(steps - 1):
        cache = concat([cache, row])
    return ops.synchronize(cache)


def cache_cases() -> Iterator[Case]:
    """Yield a growing cache on each backend."""
    import jax.numpy as jnp
    import torch

    for name, concat in [("numpy", np.concat), ("torch", torch.cat), ("jax", jnp.concat)]:
        ops = get_ops(name)
        row = ops.random_normal(8192, seed=0)
        yield Case(
            f"{name}, 256 rows of 8192",
            partial(append_in_place, ops, row, 256),
            {"concat": partial(append_by_concat, ops, concat, row, 256)},
        )


def generate_block(systems: int, atoms: int, components: int, width: int) -> TensorBlock[Any]:
    """Return a block of atoms in systems, with a gradient by the positions of two atoms each."""
    random, count = np.random.default_rng(components), systems * atoms
    samples = Labels(["system", "atom"], np.column_stack(np.divmod(np.arange(count), atoms)))
    axes, properties = [Labels.range("m", components)], Labels.range("n", width)
    block = TensorBlock(random.random((count, components, width)), samples, axes, properties)
    rows = Labels(["sample", "atom"], np.column_stack(np.divmod(np.arange(2 * count), 2)))
    values, xyz = random.random((2 * count, 3, components, width)), Labels.range("xyz", 3)
    block.add_gradient("positions", TensorBlock(values, rows, [xyz, *axes], properties))
    return block


def load_qm7() -> tuple[str, TensorMap[Any]]:
    """Return the name and the contents of the real map, or of a synthetic substitute."""
    directory = os.environ.get("TENSOROPS_DATA")
    if directory:
        return "qm7", from_metatensor(Path(directory) / "qm7-spherical-expansion.mts")
    blocks = [generate_block(10, 1 + key // 5, 1 + 2 * (key % 5), 4) for key in range(45)]
    return "45 generated blocks", TensorMap(Labels.range("key", 45), blocks)


def make_labeled_case(name: str, op: str, tensor: TensorMap[Any], *arguments: Any) -> Case:
    """Return one of the ops that both libraries have, on NumPy values."""
    converted = [to_metatensor(x) if isinstance(x, Labels) else x for x in arguments]
    return Case(
        name,
        partial(getattr(labeled, op), tensor, *arguments),
        {
            "metatensor": partial(
                getattr(metatensor_operations, op), to_metatensor(tensor), *converted
            )
        },
        check=lambda ours, theirs: metatensor_operations.allclose_raise(
            to_metatensor(ours), theirs
        ),
    )


def map_cases() -> Iterator[Case]:
    """Yield slices of a map of many small blocks."""
    name, tensor = load_qm7()
    for systems in ([3], [0, 2, 4, 6, 8]):
        labels = Labels("system", systems)
        yield make_labeled_case(
            f"{name}, {len(systems)} of 10 systems", "slice", tensor, "samples", labels
        )


def block_cases() -> Iterator[Case]:
    """Yield ops on one block of 200,000 samples."""
    tensor = TensorMap(Labels.single(), [generate_block(10_000, 20, 1, 4)])
    half = Labels("system", np.arange(0, 10_000, 2))
    yield make_labeled_case("slice half the systems", "slice", tensor, "samples", half)
    yield make_labeled_case("slice by two columns", "slice", tensor, "samples", tensor[0].samples)
    yield make_labeled_case("slice properties", "slice", tensor, "properties", Labels("n", [0, 2]))
    yield make_labeled_case("sum over atoms", "sum_over_samples", tensor, "atom")


GROUPS = [
    Group(
        "Sparse to dense, 1M ids, against searchsorted",
        5,
        partial(sparse_cases, "searchsorted", [10**3, 10**5, 2**63 - 1]),
    ),
    Group(
        "Sparse to dense, 1M ids, against SciPy's CSR columns",
        1 / 1.15,
        partial(sparse_cases, "scipy", [10**3, 10**4, 10**5, 10**6]),
    ),
    Group("A cache that grows by a row", 1, cache_cases),
    Group("Slicing a labeled map by system", 10, map_cases),
    Group("A labeled block of 200,000 samples", 1, block_cases),
]
