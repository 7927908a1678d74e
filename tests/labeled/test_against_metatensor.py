import gc
import itertools
import sys

import numpy as np
import pytest

from tensorops import DTypeError, MaskedTensor, MaskError, get_ops, labeled
from tensorops.labeled import Labels, TensorBlock, TensorMap, from_metatensor, to_metatensor

metatensor = pytest.importorskip("metatensor")
operations = pytest.importorskip("metatensor_operations")


def generate_map(seed, keys=(0, 1, 2), property_name="n"):
    """Return a map with unsorted samples and sparse gradients. A key fixes its samples."""
    random, blocks = np.random.default_rng(seed), []

    def sample_rows(generator, *sizes):
        rows = generator.permutation(list(itertools.product(*map(range, sizes))))
        return rows[: generator.integers(1, len(rows) + 1)]

    for key in keys:
        samples = Labels(["system", "atom"], sample_rows(np.random.default_rng(key), 4, 3) - [1, 0])
        components, properties = [Labels.range("m", key % 3 + 1)], Labels(property_name, [2, 0, 1])
        shape = (len(components[0]), 3)
        block = TensorBlock(
            random.normal(size=(len(samples), *shape)), samples, components, properties
        )
        rows = Labels(["sample", "atom"], sample_rows(random, len(samples), 3))
        values, xyz = random.normal(size=(len(rows), 2, *shape)), Labels.range("xyz", 2)
        block.add_gradient("positions", TensorBlock(values, rows, [xyz, *components], properties))
        blocks.append(block)
    return TensorMap(Labels(["l", "parity"], [(key, key % 2) for key in keys]), blocks)


def assert_same(ours, expected, rtol=1e-12):
    """Compare with one of metatensor's maps or blocks, through none of our conversions."""
    if isinstance(ours, TensorMap):
        labels, children = [(ours.keys, expected.keys)], zip(ours, expected.blocks(), strict=True)
    else:
        axes = [(b.samples, *b.components, b.properties) for b in (ours, expected)]
        labels = zip(*axes, strict=True)
        values = get_ops(ours.values).to_numpy(ours.values)
        assert values.shape == expected.values.shape
        np.testing.assert_allclose(values, expected.values, rtol=rtol, atol=rtol)
        assert sorted(name for name, _ in ours.gradients()) == sorted(expected.gradients_list())
        children = [(gradient, expected.gradient(name)) for name, gradient in ours.gradients()]
    for actual, other in labels:
        assert (list(actual.names), actual.values.tolist()) == (other.names, other.values.tolist())
    for actual, other in children:
        assert_same(actual, other, rtol)


def compute_reference_mean(tensor, names):
    """Return metatensor's mean, with the gradients of its sum divided by the number of samples.

    Its own divides each gradient row by the number of stored rows, which is not the derivative.
    """
    mean, total = (
        operations.mean_over_samples(tensor, names),
        operations.sum_over_samples(tensor, names),
    )
    counts = operations.sum_over_samples(
        operations.ones_like(operations.remove_gradients(tensor)), names
    )
    for key, block in mean.items():
        for name, gradient in block.gradients():
            rows = counts[key].values.reshape(len(block.samples), -1)[:, 0]
            rows = rows[gradient.samples.column("sample")]
            gradient.values[:] = (total[key].gradient(name).values.T / rows).T
    return mean


def check_every_op(ours, reference, rtol=1e-12):
    atom = reference[0].samples.values[0].tolist()
    for axis, labels in [
        ("samples", Labels("system", [2, 0, 77])),
        ("samples", Labels(["atom", "system"], [[1, 1], atom[::-1]])),
        ("properties", Labels("n", [1, 2])),
    ]:
        expected = operations.slice(reference, axis, to_metatensor(labels))
        assert_same(labeled.slice(ours, axis, labels), expected, rtol)
        assert_same(labeled.slice_block(ours[0], axis, labels), expected[0], rtol)
    keys = Labels(ours.keys.names[0], [1, 77])
    expected = operations.drop_blocks(reference, to_metatensor(keys))
    assert_same(labeled.drop_blocks(ours, keys), expected, rtol)
    for names in ("atom", ["system"], ["atom", "system"]):
        expected = operations.sum_over_samples(reference, names)
        assert_same(labeled.sum_over_samples(ours, names), expected, rtol)
        assert_same(
            labeled.mean_over_samples(ours, names), compute_reference_mean(reference, names), rtol
        )
    for axis in ("samples", "properties"):
        expected = operations.join([reference] * 2, axis, add_dimension="copy")
        assert_same(labeled.join([ours] * 2, axis, add_dimension="copy"), expected, rtol)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("name", ["spherical-expansion.mts", "qm7-spherical-expansion.mts"])
def test_real_files(real_data, name, backend):
    ours, reference = from_metatensor(real_data / name), metatensor.load(real_data / name)
    assert_same(ours, reference)
    check_every_op(ours.to(backend), reference)


def test_a_real_block_on_jax(real_data):
    tensor = from_metatensor(real_data / "qm7-spherical-expansion.mts")
    with pytest.raises(DTypeError, match=r"^to: .*dtype='float32'"):
        tensor.to("jax")
    one = labeled.drop_blocks(tensor, Labels(tensor.keys.names, tensor.keys.values[1:]))
    check_every_op(one.to("jax", dtype="float32"), to_metatensor(one), 1e-5)


def test_mean_matches_metatensor_when_every_sample_has_a_gradient_row(real_data):
    tensor = metatensor.load(real_data / "qm7-spherical-expansion.mts")
    dense = operations.remove_gradients(tensor, ["positions"])
    ours = labeled.mean_over_samples(from_metatensor(dense), "atom")
    assert_same(ours, operations.mean_over_samples(dense, "atom"))


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("seed", range(0, 24, 3))
def test_generated_maps(seed, backend):
    ours = generate_map(seed, keys=(1, seed + 2, seed + 3))
    check_every_op(ours.to(backend), to_metatensor(ours))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("axis", ["samples", "properties"])
@pytest.mark.parametrize("different_keys", ["error", "union", "intersection"])
def test_joins_of_maps_that_differ(seed, axis, different_keys):
    keys = (
        [(0, 1, 2), (2, 0, 1)] if different_keys == "error" else [(2, 1, 0), (3, 0, 2), (4, 0, 2)]
    )
    maps = [generate_map(10 * seed + index, own) for index, own in enumerate(keys)]
    expected = operations.join(list(map(to_metatensor, maps)), axis, different_keys, "source")
    assert_same(labeled.join(maps, axis, different_keys, "source"), expected)


def test_joining_properties_of_different_names():
    maps = [generate_map(0), generate_map(1, property_name="radial")]
    expected = operations.join(list(map(to_metatensor, maps)), "properties")
    assert_same(labeled.join(maps, "properties"), expected)
    maps[1] = generate_map(1, (1, 5), "radial")
    union = labeled.join(maps, "properties", "union")
    assert [list(block.properties)[-1] for block in union] == [(0, 2), (1, 2), (0, 2), (1, 2)]


@pytest.mark.parametrize("ops", ["numpy", "torch", "jax"], indirect=True)
def test_a_file_round_trip(ops, tmp_path):
    rows, one = Labels("sample", [0]), Labels.single()
    blocks = [TensorBlock(ops.full((1, 1), value), rows, [], one) for value in (1.0, 2.0, 3.0)]
    blocks[1].add_gradient("y", blocks[2])
    blocks[0].add_gradient("x", blocks[1])
    to_metatensor(TensorMap(one, blocks[:1], info={"unit": "eV"})).save(tmp_path / "map.mts")
    loaded = from_metatensor(tmp_path / "map.mts")
    gc.collect()
    assert loaded[0].gradient("x").gradient("y").values.tolist() == [[3]]
    assert (loaded.info, loaded[0].values.dtype) == ({"unit": "eV"}, np.float32)


def test_torch_values_keep_their_autograd_graph():
    values = get_ops("torch").ones((1, 1)).requires_grad_()
    block = TensorBlock(values * 2, Labels.single(), [], Labels.single())
    from_metatensor(to_metatensor(block)).values.sum().backward()
    assert values.grad.tolist() == [[2]]


def test_unconvertible_input_raises(tmp_path):
    one = Labels.single()
    with pytest.raises(OverflowError, match="4294967303 does not fit"):
        to_metatensor(Labels("id", [2**32 + 7]))
    with pytest.raises(MaskError):
        to_metatensor(TensorBlock(MaskedTensor([[1.0]]), one, [], one))
    with pytest.raises(FileNotFoundError):
        from_metatensor(tmp_path / "absent.mts")
    with pytest.raises(DTypeError, match="source must be a path"):
        from_metatensor(3)
    with pytest.raises(DTypeError, match="convert it with from_metatensor"):
        labeled.slice(generate_map(0), "samples", to_metatensor(one))


def test_a_missing_metatensor_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "metatensor", None)
    with pytest.raises(ImportError, match=r"tensorops\[metatensor\]"):
        to_metatensor(Labels.single())


def test_files_of_a_block_and_of_labels_load(tmp_path):
    block, path = generate_map(0).block(0), tmp_path / "part.mts"
    to_metatensor(block).save(path)
    loaded = from_metatensor(path)
    assert (loaded.samples, loaded.values.tolist()) == (block.samples, block.values.tolist())
    assert [name for name, _ in loaded.gradients()] == [name for name, _ in block.gradients()]
    to_metatensor(block.samples).save(path)
    assert from_metatensor(path) == block.samples


@pytest.mark.parametrize("content", [b"", b"text", b"\x93NUMPY", b"PK\x05\x06" + bytes(18)])
def test_a_file_of_another_format_raises(tmp_path, content):
    (tmp_path / "bad.mts").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.mts is not a valid \.mts file"):
        from_metatensor(tmp_path / "bad.mts")
