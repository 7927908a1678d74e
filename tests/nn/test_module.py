"""`Module` as a tree: structure, state dicts, gradients and updates of buffers."""

import copy
import dataclasses
import functools
import pickle
import types
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import tensorops
from tensorops import DTypeError, ShapeError, UnsupportedError, get_ops, nn, tree
from tensorops.testing import assert_close, check_gradients


class Box(nn.Module):
    content: Any


class Affine(nn.Module):
    weight: Any
    order: Any
    offset: Any = nn.buffer()
    scale: float = 2.0
    label: str = "affine"
    extra: Any = None

    def __call__(self, x):
        return self.scale * self.weight * x[self.order] + self.offset


class Counter(nn.Module):
    total: Any = nn.buffer()

    def __call__(self, x):
        self.update_buffers(lambda buffers: {"total": buffers["total"] + x})
        return x


def create_affine(ops):
    return Affine(ops.asarray([1.0, 2.0]), ops.asarray([1, 0]), ops.asarray([0.5, 0.5]))


def create_tied(ops):
    layer = Box(ops.asarray([1.0, 2.0]))
    return Box({"first": layer, "second": [Box(ops.ones(1)), layer.replace()]})


def to_lists(module):
    return {key: x.tolist() for key, x in module.state_dict().items()}


def test_a_module_is_immutable():
    model = Box(1)
    for mutate in (setattr, lambda model, name, _: delattr(model, name)):
        for name in ("content", "other"):
            with pytest.raises(dataclasses.FrozenInstanceError, match="immutable"):
                mutate(model, name, 2)
    assert (model.replace(content=2).content, model.content) == (2, 1)
    assert copy.replace(nn.Dropout(), p=0.25).p == 0.25
    with pytest.raises(DTypeError, match=r"no attributes \['other'\]"):
        model.replace(other=2)


def test_a_custom_constructor_is_inherited_and_must_assign_each_field():
    class Scaled(nn.Linear):
        scale: float = 3.0

    class Extended(nn.Linear):
        gain: Any
        unused: Any

        def __init__(self, **extra):
            super().__init__(1, 1, seed=0)
            self.gain = np.ones(1)
            for name, value in extra.items():
                setattr(self, name, value)

    assert Scaled(2, 2, seed=0).replace(scale=4.0).scale == 4.0
    assert list(Extended(unused=None).state_dict()) == ["weight", "bias", "gain"]
    with pytest.raises(DTypeError, match="must assign 'unused'"):
        Extended()


def test_tensors_are_found_in_every_container():
    @dataclasses.dataclass
    class Pair:
        left: Any
        size: int

    relu = get_ops("numpy").relu
    model = Box([relu, {"a": (np.ones(1), 3), 7: [Box(np.ones(2))]}, Pair(np.ones(3), 4)])
    assert list(model.state_dict()) == ["content.1.a.0", "content.1.7.0.content", "content.2.left"]
    sizes = tree.map(len, model)
    assert tree.leaves(sizes) == [1, 2, 3]
    assert (sizes.content[0], sizes.content[1]["a"], sizes.content[2]) == (relu, (1, 3), Pair(3, 4))


@pytest.mark.parametrize(
    "value",
    [
        torch.nn.Linear(1, 1),
        types.SimpleNamespace(size=1),
        {1, 2},
        frozenset([Box(np.ones(1))]),
        functools.partial(np.add, np.ones(1)),
        Box(np.ones(1)).state_dict,
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_that_hides_tensors_or_changes_is_rejected(value):
    with pytest.raises(DTypeError, match=r"Box\.content\.0: "):
        Box([value])


def test_a_module_that_contains_itself_is_rejected():
    model = Box([])
    model.content.append(model)
    with pytest.raises(DTypeError, match="contain itself"):
        model.state_dict()


def test_static_values_are_part_of_the_structure():
    structures = [tree.flatten(Box(value))[1] for value in (1, 1.0, True, np.int64(1), "1", 1)]
    assert len(set(structures)) == 5


def test_a_mismatch_of_static_values_is_reported_with_its_path():
    with pytest.raises(ShapeError, match=r"at tree\.content\.0: .* different static data"):
        tree.map(np.add, Box([nn.LayerNorm(1)]), Box([nn.LayerNorm(1, eps=0.1)]))


def test_modes_apply_to_submodules_and_restore_the_structure():
    model = Box([nn.Dropout(), nn.Dropout().eval()])
    assert [layer.training for layer in model.content] == [True, False]
    assert [layer.training for layer in model.eval().content] == [False, False]
    assert tree.flatten(model.train())[1] == tree.flatten(Box([nn.Dropout(), nn.Dropout()]))[1]
    with pytest.raises(DTypeError, match="mode must be a bool"):
        model.train("eval")


def test_to_copies_and_casts_only_floats(ops):
    source = create_affine(get_ops("numpy"))
    model, same_dtype = source.to(ops.name, dtype="float16"), source.to(ops.name)
    source.weight[0] = 9
    assert get_ops(model) is ops
    assert [ops.dtype_name(x)[:3] for x in tree.leaves(model)] == ["flo", "int", "flo"]
    assert (model.weight.dtype, same_dtype.weight.tolist()) == (ops.float16, [1, 2])
    with pytest.raises(DTypeError, match="real floating"):
        source.to(ops.name, dtype="int32")


def test_replace_state_dict_copies_from_any_backend(ops):
    tensors = {
        "weight": np.array([4, 3], ">f8")[::-1],
        "order": torch.arange(2),
        "offset": torch.ones(2),
    }
    model = create_affine(ops).replace_state_dict(tensors)
    tensors["offset"] += 1
    assert to_lists(model) == {"weight": [3, 4], "order": [0, 1], "offset": [1, 1]}
    assert (get_ops(model), model.weight.dtype) == (ops, ops.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"weight": None}, ShapeError, r"missing keys \['weight'\]"),
        ({"bias": np.ones(2)}, ShapeError, r"unexpected keys \['bias'\]"),
        ({"weight": np.ones(1)}, ShapeError, r"'weight' must have shape \(2,\), got \(1,\)"),
        ({"order": np.ones(2)}, DTypeError, "'order' must have dtype int64, got float64"),
        ({"weight": "text"}, DTypeError, "'weight' must be a tensor"),
    ],
)
def test_replace_state_dict_names_the_invalid_key(changes, error, message):
    model = create_affine(get_ops("numpy"))
    tensors = {key: x for key, x in (model.state_dict() | changes).items() if x is not None}
    with pytest.raises(error, match=message):
        model.replace_state_dict(tensors)


def test_colliding_keys_raise():
    with pytest.raises(ValueError, match=r"two tensors have the key 'content\.0'"):
        Box({0: np.ones(1), "0": np.ones(1)}).state_dict()


def test_pickles_and_files_round_trip(ops, tmp_path):
    model = Box([create_tied(ops), nn.BatchNorm(2).to(ops.name)]).eval()
    with pytest.raises(DTypeError, match=r"save its state_dict\(\)"):
        tensorops.save(tmp_path / "model", model)
    tensorops.save(tmp_path / "model", model.state_dict())
    blank = tree.map(ops.zeros_like, model)
    loaded = blank.replace_state_dict(tensorops.load(tmp_path / "model", "numpy"))
    for restored in (loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert tree.flatten(restored)[1] == tree.flatten(model)[1]
        assert to_lists(restored) == to_lists(model)


def test_a_stored_pickle_opens():
    layers = pickle.loads(Path(__file__).with_name("format-1.pickle").read_bytes())
    assert sorted([type(layer).__name__ for layer in layers]) == sorted(
        set(nn.__all__) - {"Module", "buffer", "collect_updates", "get_parameter_mask"}
    )
    by_type = {type(layer): layer for layer in layers}
    assert by_type[nn.Linear](np.array([1, 2], "float32")).tolist() == [4]
    assert by_type[nn.GRU](np.ones((3, 1), "float32"))[0].shape == (3, 1)
    assert not by_type[nn.Dropout].training


def test_the_gradient_is_a_module_with_zeros_for_buffers(ops):
    model, x = create_affine(ops), ops.asarray([3.0, 5.0])
    gradient = ops.grad(lambda model: ops.sum(model(x)))(model)
    assert to_lists(gradient) == {"weight": [10, 6], "order": [0, 0], "offset": [0, 0]}
    assert (type(gradient), gradient.scale, gradient.label) == (Affine, 2.0, "affine")
    updated = model.map_parameters(lambda w, g: w / 2 - g, gradient)
    assert to_lists(updated) == {"weight": [-9.5, -5], "order": [1, 0], "offset": [0.5, 0.5]}


def test_check_gradients_skips_buffers_and_names_a_wrong_parameter():
    model, x = Box([nn.BatchNorm(2).eval()]), np.array([[1, 2], [4, 3]], "float32")
    check_gradients(lambda model, x: model.content[0](x), model, x, backends=["numpy"])
    detach = get_ops("numpy").stop_gradient
    with pytest.raises(AssertionError, match=r"respect to args\[0\]\.content\.0\.weight"):
        check_gradients(lambda model: detach(model).content[0](x), model, backends=["numpy"])


def test_a_module_in_a_buffer_field_is_frozen(ops):
    class Frozen(nn.Module):
        trained: Box
        frozen: Box = nn.buffer()

    model = Frozen(Box(ops.ones(1)), Box(ops.ones(1)))
    gradient = ops.grad(lambda models: sum(map(ops.sum, tree.leaves(models))))({"a": model})["a"]
    assert to_lists(gradient) == {"trained.content": [1], "frozen.content": [0]}
    assert tree.leaves(nn.get_parameter_mask(model)) == [True, False]


def test_a_module_without_parameters_has_a_gradient(ops):
    gradient = ops.grad(lambda counter: counter.total * 2)(Counter(ops.ones(())))
    assert gradient.total.tolist() == 0


def test_a_scalar_parameter_stays_a_leaf(ops):
    model = Box(ops.asarray(3.0))
    for _ in range(2):
        gradient = ops.grad(lambda model: model.content**2)(model)
        model = model.map_parameters(lambda w, g: w - g / 4, gradient).eval().replace()
    assert to_lists(model.to(ops.name)) == {"content": 0.75}


def test_tied_tensors_are_one_leaf_with_the_sum_of_the_gradients(ops):
    def compute_loss(model):
        return ops.sum(model.content["first"].content * 3 + model.content["second"][1].content)

    model = create_tied(get_ops("numpy")).to(ops.name).eval()
    assert len(tree.leaves(model)) == 2
    updated = tree.map(ops.subtract, model, ops.grad(compute_loss)(model))
    assert updated.content["first"].content is updated.content["second"][1].content
    assert to_lists(updated) == {
        "content.first.content": [-3, -2],
        "content.second.0.content": [1],
        "content.second.1.content": [-3, -2],
    }


def test_a_tied_tensor_loads_from_one_key_but_not_from_different_values(ops):
    model = create_tied(ops)
    tensors = {"content.second.0.content": np.ones(1), "content.second.1.content": np.ones(2)}
    assert to_lists(model.replace_state_dict(tensors))["content.first.content"] == [1, 1]
    with pytest.raises(ValueError, match="are tied, but their values differ"):
        model.replace_state_dict(tensors | {"content.first.content": np.zeros(2)})


def test_vmap_and_scan_take_stacked_modules(ops):
    layers = [nn.Linear(2, 2, seed=seed) for seed in range(3)]
    stacked, x = (
        tree.map(lambda *parts: np.stack(parts), *layers).to(ops.name),
        np.ones(2, "float32"),
    )
    assert_close(
        ops.vmap(lambda layer: layer(ops.asarray(x)))(stacked), np.stack([f(x) for f in layers])
    )
    result, _ = ops.scan(lambda carry, layer: (layer(carry), None), ops.asarray(x), stacked)
    assert_close(result, layers[2](layers[1](layers[0](x))))


def test_updates_accumulate_over_calls_ties_and_copies(ops):
    def run(model, x):
        model.content[0](x)
        model.content[1](x * 10)
        return tree.map(ops.positive, model).content[0](x * 100)

    model = Box([Counter(ops.zeros(()))] * 2)
    result, updated = nn.collect_updates(run)(model, ops.asarray(1.0))
    assert (float(result), [float(layer.total) for layer in updated.content]) == (100, [111, 111])
    assert tree.flatten(updated)[1] == tree.flatten(model)[1]
    assert float(model.content[0].total) == 0


def test_updates_pass_through_outer_transforms(ops):
    run, model = nn.collect_updates(lambda layer, x: layer(x)), Counter(ops.zeros(()))
    xs = ops.asarray([1.0, 2.0])
    assert ops.vmap(run, in_axes=(None, 0))(model, xs)[1].total.tolist() == [1, 2]
    assert float(ops.scan(lambda model, x: run(model, x)[::-1], model, xs)[0].total) == 3
    assert float(ops.grad(lambda x: run(model, x)[1].total + x)(xs[0])) == 1


TRANSFORMS = {
    "grad": lambda ops, layer, x: ops.grad(layer)(x),
    "vmap": lambda ops, layer, x: ops.vmap(layer)(x[None]),
    "scan": lambda ops, layer, x: ops.scan(lambda c, x: (c, layer(x)), x, x[None]),
    "cond": lambda ops, layer, x: ops.cond(x > 0, ops.negative, layer, x),
    "while_loop": lambda ops, layer, x: ops.while_loop(lambda x: x < 0, layer, x),
    "collect_updates": lambda ops, layer, x: nn.collect_updates(lambda f: f(x))(layer),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_an_update_in_an_inner_transform_raises(ops, name):
    run = nn.collect_updates(lambda layer, x: TRANSFORMS[name](ops, layer, x))
    with pytest.raises(UnsupportedError, match=r"would (be lost|lose)"):
        run(Counter(ops.zeros(())), ops.ones(()))


def test_an_update_that_is_not_collected_raises(ops):
    layer, x = nn.BatchNorm(1).to(ops.name), ops.ones((2, 1))
    with pytest.raises(UnsupportedError, match=r"nn\.collect_updates"):
        ops.grad(lambda layer: ops.sum(layer(x)))(layer)
    escaped, _ = nn.collect_updates(lambda layer: layer)(layer)
    with pytest.raises(UnsupportedError, match="the call has returned"):
        escaped(x)


def test_invalid_updates_raise():
    counter = Counter(np.zeros(()))
    with pytest.raises(ShapeError, match=r"'total' must keep shape \(\), got \(2,\)"):
        nn.collect_updates(lambda layer: layer(np.ones(2)))(counter)
    with pytest.raises(ShapeError, match="'other' is not among the buffers"):
        nn.collect_updates(lambda layer: layer.update_buffers(lambda _: {"other": 1}))(counter)
    with pytest.raises(DTypeError, match="must be a Module, got list"):
        nn.collect_updates(len)([counter])
