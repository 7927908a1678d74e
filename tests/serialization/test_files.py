"""`save` and `load`, against the safetensors library and a stored file."""

import json
import math
import os
import pickle
import stat
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tensorops import (
    BackendError,
    DTypeError,
    MaskedTensor,
    UnsupportedError,
    get_ops,
    load,
    save,
    tree,
)
from tensorops.dtypes import DTYPES
from tensorops.testing import assert_close

STORED_FILE = Path(__file__).with_name("format-1.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tensors.safetensors"


def make_sample():
    """Return the tree in `STORED_FILE`, which has every type of node."""
    values = np.float32([[1, 2], [77, 77]])
    return {
        "layers": [{"weight": np.int16([[1, -2]])}, ()],
        "batch": MaskedTensor(values, valid=[[True], [False]]).rename("item", None),
        3: (None, True, 7, 0.5, 1j, "text"),
        "spectrum": np.complex128([1 + 2j]),
    }


def read_metadata(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["tensorops"])


def test_the_stored_file_loads():
    loaded = load(STORED_FILE, "numpy")
    assert_close(loaded, make_sample(), rtol=0, atol=0)
    assert repr(loaded) == repr(make_sample())
    assert loaded["batch"]._valid.shape == (2, 1)


def test_save_still_writes_format_1(path):
    save(path, make_sample())
    assert read_metadata(path) == read_metadata(STORED_FILE)
    assert {key: array.tolist() for key, array in load_file(path).items()} == {
        "layers.0.weight": [[1, -2]],
        "batch.values": [[1, 2], [0, 0]],
        "batch.valid": [[True], [False]],
        "spectrum": [[1, 2]],
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_moves_between_backends(ops, path, dtype):
    if not ops.supports(dtype):
        pytest.skip(f"{ops.name} has no {dtype}")
    host = get_ops("numpy")
    x = host.asarray([[1, 0, 3], [4, 5, 0]], dtype=dtype)
    expected = [x, x[0, 0, ...], x[:0], MaskedTensor(x, valid=[[True, False, True]])]
    save(path, tree.map(ops.asarray, expected))
    for backend in (ops, host):
        loaded = load(path, backend.name)
        assert {get_ops(leaf) for leaf in loaded} == {backend}
        assert_close(loaded, expected, rtol=0, atol=0)


KEYS = st.sampled_from(["a", "a.a", "a_", "a.valid", "", "0", 0, "é", "type", "__metadata__"])
ARRAYS = st.lists(st.integers(0, 9), max_size=2).map(np.int32)
TREES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.complex_numbers()
    | st.text()
    | ARRAYS
    | ARRAYS.map(lambda x: MaskedTensor(x, valid=x > 4)),
    lambda children: (
        st.lists(children, max_size=3) | st.tuples(children) | st.dictionaries(KEYS, children)
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(value=TREES)
def test_any_tree_round_trips(path, value):
    save(path, value)
    assert repr(load(path, "numpy")) == repr(value)


@pytest.mark.parametrize("value", [{}, [], (), None, [math.inf, -0.0, 2**70]])
def test_a_tree_without_tensors_round_trips(path, value):
    save(path, value)
    assert repr(load(path, "numpy")) == repr(value)


def test_colliding_names_stay_distinct(path):
    one, two, three = np.int32([[1], [2], [3]])
    value = {"a.b": one, "a": {"b": two}, "__metadata__": three}
    save(path, value)
    assert sorted(load_file(path)) == ["__metadata___", "a.b", "a.b_"]
    assert_close(load(path, "numpy"), value)


def test_subclasses_load_as_their_base_classes(path):
    save(path, OrderedDict(b=namedtuple("Pair", "x y")(1, 2), a=np.float64(3)))
    assert repr(load(path, "numpy")) == "{'b': (1, 2), 'a': array(3.)}"


def test_views_and_foreign_arrays_store_their_values(path):
    x = np.arange(6, dtype="int32").reshape(2, 3)
    arrays = [x.T, x[::-1], x.astype(">i4"), np.broadcast_to(x[0], (2, 3)), np.ma.masked_less(x, 2)]
    arrays += [(x * 1j).T, torch.tensor([1j]).conj(), torch.nn.Parameter(torch.eye(2)[:, 0])]
    save(path, arrays)
    assert [x.tolist() for x in load(path, "numpy")] == [x.tolist() for x in arrays]


def test_dask_tensors_are_computed(path):
    x = MaskedTensor([1.0, 77.0], valid=[True, False])
    save(path, {"x": x.to("dask")})
    assert load(path, "dask")["x"].tolist() == [1, None]


def test_masked_out_values_are_not_in_the_file(ops, path):
    save(path, MaskedTensor(ops.asarray([1.0, 77.0]), valid=[True, False]))
    assert np.float32(1).tobytes() in path.read_bytes()
    assert np.float32(77).tobytes() not in path.read_bytes()


def test_pytorch_restores_a_model_and_its_optimizer(path):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    save(path, optimizer.state_dict())
    restored = torch.optim.Adam(model.parameters(), lr=5)
    restored.load_state_dict(load(path, "torch"))
    assert_close(restored.state_dict(), optimizer.state_dict(), rtol=0, atol=0)
    save(path, model.state_dict())
    assert_close(safetensors.torch.load_file(path), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}])
def test_another_programs_file_loads_as_a_flat_dict(ops, path, metadata):
    expected = {"h.0.weight": torch.eye(2, dtype=torch.bfloat16), "bias": torch.ones(1)}
    safetensors.torch.save_file(expected, path, metadata)
    assert_close(load(str(path), ops.name), expected, rtol=0, atol=0)


def test_bfloat16_loads_in_a_fresh_process(run_python, path):
    safetensors.torch.save_file({"x": torch.tensor([1.5], dtype=torch.bfloat16)}, path)
    program = f"import tensorops; print(tensorops.load({str(path)!r}, 'numpy'))"
    assert run_python(program) == "{'x': array([1.5], dtype=bfloat16)}"


@pytest.mark.model
def test_distilgpt2_weights_load(ops):
    from huggingface_hub import hf_hub_download

    filename = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    loaded, expected = load(filename, ops.name), load_file(filename)
    assert loaded.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_array_equal(ops.to_numpy(loaded[key]), array, strict=True)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_loaded_tensors_are_writable_and_independent(path, backend):
    save(path, [np.ones(2, "float32")] * 2)
    first, second = load(path, backend)
    first += 1
    assert_close(load(path, backend), [[1, 1], [1, 1]])
    path.write_bytes(bytes(path.stat().st_size))
    assert_close([first, second], [[2, 2], [1, 1]])


def test_device(path):
    save(path, [np.ones(2), MaskedTensor([1.0, 2.0], valid=[True, False])])
    plain, masked = load(path, "torch", device="meta")
    assert {x.device.type for x in (plain, masked.values, masked.valid)} == {"meta"}
    with pytest.raises(BackendError, match="nowhere"):
        load(path, "torch", device="nowhere")


def test_64_bit_data_on_32_bit_jax(path):
    save(path, {"ids": np.int64([5]), "x": MaskedTensor(np.int64([1, 2**40]), valid=[1, 0])})
    assert_close(load(path, "jax"), {"ids": np.int32([5]), "x": [1, None]})
    save(path, {"ids": np.int64([2**40])})
    with pytest.raises(OverflowError, match=r"load: 'ids' in .*does not fit int32"):
        load(path, "jax")
    save(path, {"x": np.float64([1])})
    with pytest.raises(DTypeError, match=r"load: 'x' in .*pass dtype='float32'"):
        load(path, "jax")


def test_dtype_casts_only_the_tensors_of_its_kind(ops, path):
    masked = MaskedTensor(np.float64([0.5, 2]), valid=[True, False])
    save(path, [np.float64([1.5]), masked, np.int16([3])])
    expected = [np.float32([1.5]), masked.to(dtype="float32"), np.int16([3])]
    assert_close(load(path, ops.name, dtype=ops.float32), expected)
    with pytest.raises(DTypeError, match=r"load: .*float7"):
        load(path, ops.name, dtype="float7")


@dataclass
class Layer:
    weight: object


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [Layer(1)]}, r"tree\['a'\]\[0\] has type Layer.*tree\.flatten"),
        ([b"bytes"], r"tree\[0\] has type bytes"),
        ({"a": {(1, 2): 0}}, r"keys of tree\['a'\] must be str or int, got \(1, 2\)"),
        ({"a": np.array(["text"])}, r"save: tree\['a'\]: .*U4"),
    ],
)
def test_an_unsupported_object_raises_and_keeps_the_old_file(path, value, message):
    path.write_bytes(b"old")
    with pytest.raises(DTypeError, match=message):
        save(path, value)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


def test_the_depth_limit(path):
    value = np.ones(1)
    for _ in range(200):
        value = {"a": value}
    save(path, value)
    assert tree.flatten(load(path, "numpy"))[1] == tree.flatten(value)[1]
    value["a"] = value
    with pytest.raises(DTypeError, match="contain itself"):
        save(path, value)


def test_a_write_that_fails_midway_keeps_the_old_file(run_python, tmp_path):
    printed = run_python("""
        import resource, numpy, tensorops
        tensorops.save("state.safetensors", [1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            tensorops.save("state.safetensors", numpy.ones(10_000))
        except OSError as error:
            print(error)
    """)
    assert "save: cannot write" in printed
    assert sorted(os.listdir(tmp_path)) == ["program.py", "state.safetensors"]
    assert load(tmp_path / "state.safetensors", "numpy") == [1]


def test_permissions_and_symbolic_links_are_as_for_open(path):
    reference, link = path.with_name("reference"), path.with_name("link")
    reference.touch()
    save(path, 1)
    assert path.stat().st_mode == reference.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    save(link, 2)
    assert link.is_symlink()
    assert (load(path, "numpy"), stat.S_IMODE(path.stat().st_mode)) == (2, 0o640)


def test_invalid_paths_raise(path):
    with pytest.raises(FileNotFoundError):
        load(path, "numpy")
    with pytest.raises(IsADirectoryError):
        load(path.parent, "numpy")
    with pytest.raises(FileNotFoundError):
        save(path / "file", 1)
    with pytest.raises(OSError, match="not a regular file"):
        save(path.parent, 1)
    with pytest.raises(TypeError, match="PathLike"):
        save({"x": 1}, path)


def test_a_truncated_or_foreign_file_raises(path):
    data = STORED_FILE.read_bytes()
    for content in [
        *(data[:size] for size in range(0, len(data), 7)),
        data[:-1],
        pickle.dumps([1] * 9),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, corrupt or not a safetensors file"):
            load(path, "numpy")


X = {"type": "tensor", "key": "x"}
Y = {"type": "tensor", "key": "y"}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("{", "not JSON"),
        ({"tree": X}, "no format version"),
        ({"format": 1, "tree": X}, r"omits the tensors \['y'\]"),
        ({"format": 1, "tree": {"type": "tensor", "key": "z"}}, "'z' is missing"),
        ({"format": 1, "tree": {"type": "list", "items": [X, X]}}, "listed twice"),
        ({"format": 1, "tree": {"type": "dict", "items": [[[], X]]}}, "not a valid node"),
        ({"format": 1, "tree": {"type": "complex128", "key": "x"}}, "not a valid node"),
        ({"format": 1, "tree": []}, "not a valid node"),
        (
            {"format": 1, "tree": {"type": "masked", "values": X, "valid": Y, "names": [None]}},
            "'x': .*valid",
        ),
    ],
)
def test_corrupt_metadata_raises(path, document, message):
    text = document if isinstance(document, str) else json.dumps(document)
    save_file({"x": np.ones(3), "y": np.ones(2, bool)}, path, {"tensorops": text})
    with pytest.raises(ValueError, match=f"metadata of .* is corrupt: .*{message}"):
        load(path, "numpy")


def test_a_newer_format_or_an_unknown_dtype_raises(path):
    save_file({"x": np.ones(1)}, path, {"tensorops": '{"format": 2}'})
    with pytest.raises(UnsupportedError, match="format 2; upgrade tensorops"):
        load(path, "numpy")
    safetensors.torch.save_file({"x": torch.zeros(1, dtype=torch.float8_e4m3fn)}, path)
    with pytest.raises(UnsupportedError, match=r"'x' in .* has dtype F8_E4M3"):
        load(path, "torch")
