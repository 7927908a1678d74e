import numpy as np
import pytest

from tensorops import AxisError, DTypeError, MaskedTensor, ShapeError, get_ops
from tensorops.ops import FAMILIES
from tensorops.testing import assert_close

# Each reduction of the rows [2, 0, 4], [1, --, 7] and [--, --, --].
REDUCTIONS = {
    "sum": (6, 8),
    "prod": (0, 7),
    "mean": (2, 4),
    "var": (8 / 3, 9),
    "std": ((8 / 3) ** 0.5, 3),
    "max": (4, 7),
    "min": (0, 1),
    "argmax": (2, 2),
    "argmin": (1, 0),
    "all": (False, True),
    "any": (True, True),
    "count_nonzero": (2, 2),
    "median": (2, 4),
    "logsumexp": (4.1429316, 7.0024757),
    "vector_norm": (20**0.5, 50**0.5),
}


@pytest.fixture
def rows(ops):
    values = ops.asarray([[2, 0, 4], [1, 50, 7], [ops.nan] * 3])
    return MaskedTensor(values, valid=[[1, 1, 1], [1, 0, 1], [0, 0, 0]]).rename("row", "column")


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(rows, name):
    full_row, partial_row = REDUCTIONS[name]
    method = getattr(rows, name)
    for axis in (1, -1, "column", ("column",), [1]):
        assert_close(method(axis), [full_row, partial_row, None])
        assert method(axis=axis).names == ("row",)
    strict = method("column", keepdims=True, skip_masked=False)
    assert_close(strict, [[full_row], [None], [None]])
    assert strict.names == ("row", "column")
    assert method(skip_masked=False).tolist() is None
    assert_close(getattr(rows[1], name)(), partial_row)


def test_reductions_with_extra_parameters_or_results(ops, rows):
    assert rows.count("column").tolist() == [3, 2, 0]
    assert not isinstance(rows.count(), MaskedTensor)
    assert rows.sum(dtype="int16").dtype == rows.prod(dtype="int16").dtype == ops.int16
    assert_close(rows.var(1, correction=2), [8, None, None])
    assert_close(rows.std(1, correction=1), [2, 18**0.5, None])
    assert_close(rows.vector_norm(1, ord=1), [6, 8, None])
    assert_close(rows.quantile(0.25, "column"), [1, 2.5, None])
    assert_close(rows.quantile([0, 1], 1, skip_masked=False), [[0, None, None], [4, None, None]])
    assert_close(rows.max_with_indices("column"), ([4, 7, None], [2, 2, None]))
    assert_close(rows.min_with_indices(1, skip_masked=False), ([0, None, None], [1, None, None]))
    assert_close(rows.top_k(3, "column").values, [[4, 2, 0], [7, 1, None], [None] * 3])
    assert_close(rows.top_k(1, skip_masked=False).indices, [[2], [None], [None]])


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_partly_masked_out_row_gets_no_gradient_without_skipping(backend):
    points = MaskedTensor([[3.0, 4], [np.nan, 1]], valid=[[1, 1], [0, 1]]).to(backend)
    gradient = points._ops.grad(lambda x: x.vector_norm(1, skip_masked=False).sum())(points)
    assert_close(gradient, [[0.6, 0.8], [0, 0]])


def test_shape_methods(x):
    transposed = [[1, 4], [None, 5], [3, None]]
    for result in (x.T, x.mT, x.permute_dims(1, 0), x.permute_dims((1, 0)), x.swapaxes(0, -1)):
        assert result.tolist() == transposed
    for result in (x.reshape(3, 2), x.reshape((3, -1)), x.reshape([-1, 2])):
        assert result.tolist() == [[1, None], [3, 4], [5, None]]
    assert x.reshape(-1).shape == (6,)
    assert x[:1, :1].reshape().tolist() == x[0, 0].T.tolist() == 1
    assert x[0].permute_dims(0).tolist() == x[:1].squeeze(0).tolist() == [1, None, 3]
    assert (x[None].T.shape, x[None].mT.shape) == ((3, 2, 1), (1, 3, 2))
    assert_close(x.split([1, 2], axis=1), ([[1], [4]], [[None, 3], [5, None]]))


def test_value_methods(ops, x):
    assert x.clamp(2, 4).tolist() == [[2, None, 3], [4, 4, None]]
    assert x.clamp(max=2).tolist() == [[1, None, 2], [2, 2, None]]
    assert (x * 0).softmax().tolist() == [[0.5, None, 0.5], [0.5, 0.5, None]]
    nonfinite = MaskedTensor(ops.asarray([ops.nan, ops.inf, -ops.inf, ops.nan]), valid=[1, 1, 1, 0])
    assert nonfinite.nan_to_num(nan=1, posinf=2, neginf=3).tolist() == [1, 2, 3, None]


class TestNames:
    def test_rename(self, x):
        assert x.names == x.rename("a", "b").rename(None, None).names == (None, None)
        assert x.rename(None, "b").names == (None, "b")

    def test_invalid_names_raise(self, x):
        with pytest.raises(ShapeError, match="1 names for 2 axes"):
            x.rename("a")
        with pytest.raises(ShapeError, match="must be unique"):
            x.rename("a", "a")
        with pytest.raises(DTypeError):
            x.rename("a", 1)
        with pytest.raises(AxisError, match=r"'c'.*\('a', 'b'\)"):
            x.rename("a", "b").sum("c")
        with pytest.raises(AxisError, match="not set"):
            x.sum("a")
        with pytest.raises(AxisError):
            x.rename("a", "b").sum(("a", 0))

    def test_methods_accept_names(self, x):
        named = x.rename("a", "b")
        assert named.permute_dims("b", "a").names == named.swapaxes("a", 1).names == ("b", "a")
        assert named.sum(("b", "a")).tolist() == 13
        assert_close(named.softmax("a"), x.softmax(0))
        assert_close(named.split([1, 2], "b"), x.split([1, 2], 1))
        assert x[:1].rename("a", "b").squeeze("a").shape == (3,)

    @pytest.mark.parametrize("ops", [get_ops("numpy")], ids=["numpy"])
    def test_every_elementwise_op_keeps_names(self, ops, x):
        named = x.to(dtype="int32").rename("a", "b")
        for name in (*FAMILIES["arithmetic"], *FAMILIES["functions"], *FAMILIES["comparison"]):
            op, operand = getattr(ops, name), named + 0j if name == "imag" else named
            operands = [operand] * (op.__code__.co_posonlyargcount - 1)
            if name == "where":
                operands[0] = named > 1
            assert op(*operands).names == ("a", "b"), name

    def test_reductions_and_permutations_keep_names(self, ops, x):
        named = x[None].rename("a", "b", "c")
        assert named.T.names == ("c", "b", "a")
        assert named.mT.names == ("a", "c", "b")
        assert ops.moveaxis(named, 0, -1).names == ("b", "c", "a")
        assert (
            ops.argmax(named, axis=(0, 2)).names == ops.median(named, axis=(0, 2)).names == ("b",)
        )
        assert [part.names for part in named.max_with_indices("b")] == [("a", "c")] * 2
        assert named.to(dtype="float16").mean("a").names == ("b", "c")
        assert (named > 1).max("a").names == named.sum("a", dtype="int32").names == ("b", "c")
        assert named.quantile([0.1, 0.9], "a").names == (None, "b", "c")
        assert named.sum(()).names == ("a", "b", "c")

    def test_other_ops_drop_names(self, ops, x):
        named = x.rename("a", "b")
        results = named[:], named.reshape(2, 3), named @ named.T, ops.concat([named, named])
        for result in (*results, ops.sort(named), named.softmax(), ops.diff(named)):
            assert result.names == (None, None)

    def test_names_broadcast_and_conflicts_raise(self, ops, x):
        assert (x.rename("a", None) + x[0].rename("b")).names == ("a", "b")
        assert (x.rename("a", "b") + ops.ones((4, 1, 1))).names == (None, "a", "b")
        with pytest.raises(ShapeError, match="conflict"):
            x.rename("a", "b") + x.rename("b", "a")
        with pytest.raises(ShapeError, match="must be unique"):
            x.rename("a", None) + x[0].rename("a")
