"""Random ops.

They declare no `padding`: an item's numbers depend on its index in the batch, which is 0 alone.
"""

from math import inf, nan
from typing import Any

from ..calls import Call, make_call
from ..calls import make_tensor as t
from ..oracle import Raises
from ..oracle.dtypes import get_kind, get_limits
from ..oracle.exact import Exact
from ..oracle.random import _compute_normal
from ..sampling.draw import EXTREME, Draw, get_special_values
from ..sampling.sampler import Sampler
from ..sampling.tiling import TiledResult, make_short_axis
from .common import index_probes, use_oracle
from .registry import HardCase, add_examples, declare, make_index


def _draw_seed(d: Draw) -> Any:
    if d.draw_one_in(2):
        return d.choice(0, 7, -1, 2**31, 2**40 + 3, 2**64 - 1, 2**70 + 1)
    shape, dtype = d.choice((), (2,)), d.draw_dtype("i")
    values = get_special_values(dtype, EXTREME)
    return d.draw_tensor((3,) if d.draw_error() else shape, dtype, values=values, maskable=False)


def _draw_shape(d: Draw) -> Any:
    return (-1,) if d.draw_error() else d.choice(d.draw_shape(), d.draw_size())


def _draw_split_seed(d: Draw, op: str) -> Call:
    return make_call(op, _draw_seed(d), -1 if d.draw_error() else d.draw_size())


def _draw_floats(d: Draw, op: str) -> Call:
    options = d.draw_options(dtype=[d.draw_dtype("f")])
    return make_call(op, _draw_shape(d), seed=_draw_seed(d), **options)


def _draw_integers(d: Draw, op: str) -> Call:
    dtype = d.draw_dtype("i")
    lowest, highest = get_limits(dtype if get_kind(dtype) == "i" else "int32")
    low, high = d.choice(lowest, 0, 3), d.choice(4, 100, highest // 3, highest, highest + 1)
    high = d.choice(low, highest + 2) if d.draw_error() else high
    return make_call(op, _draw_shape(d), low, high, seed=_draw_seed(d), dtype=dtype)


def _draw_categorical(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand(1, "if", EXTREME)
    return make_call(op, x, seed=_draw_seed(d), axis=d.draw_axis(len(shape)))


def _draw_dropout(d: Draw, op: str) -> Call:
    x, _ = d.draw_main_operand(0, "if")
    rate = d.choice(-0.1, 1.5, nan) if d.draw_error() else d.choice(0.5, 0.1, 0.3, 0, 1)
    return make_call(op, x, rate, seed=_draw_seed(d))


def _draw_hard_normal(s: Sampler, op: str) -> HardCase:
    size, seed, dtype = min(s.size, 300_000), s.randrange(2**64), s.draw_dtype("f")
    probes = sorted({0, size - 1, *s.choices(range(size), k=30)})

    def compute() -> TiledResult:
        values = [_compute_normal(divmod(seed, 2**32), (n,), dtype) for n in probes]
        data = [*[Exact(value, max(abs(value), 1)) for value in values], ...]
        return TiledResult(dtype, (len(data),), data, [index_probes(probes, size)])

    return make_call(op, size, seed=seed, dtype=dtype), compute


def _draw_hard_dropout(s: Sampler, op: str) -> HardCase:
    axes = make_short_axis(5), make_short_axis(7)
    x = s.draw_tensor(axes, s.draw_dtype("f"))
    return use_oracle(make_call(op, x, s.choice([0.1, 0.999, 1e-9]), seed=s.randrange(99)), axes)


_CREATION: dict[str, Any] = {"rule": "Random", "takes_tensor": False, "has_gradient": False}
declare("split_seed", _draw_split_seed, hard_data=None, **_CREATION)
declare("random_uniform", _draw_floats, hard_data=None, **_CREATION)
declare("random_integers", _draw_integers, hard_data=None, **_CREATION)
declare("random_normal", _draw_floats, hard_data=_draw_hard_normal, error_scale=4, **_CREATION)
declare("random_categorical", _draw_categorical, hard_data=None, rule="Random", has_gradient=False)
declare(
    "dropout",
    _draw_dropout,
    hard_data=_draw_hard_dropout,
    error_scale=1,
    rule="Random",
    identities=lambda call, x: [call(x, 0, seed=0)],
)

add_examples(
    "Random",
    (make_call("split_seed", -1, 1), t([[-656611614, -2106140993]])),
    (make_call("random_uniform", 2, seed=0), t([0.5748372077941895, 0.9924959540367126])),
    (make_call("random_normal", 2, seed=0, dtype="float16"), t([-0.4391, 2.8236], "float16")),
    (make_call("random_integers", 5, 1, 7, seed=0), make_index([1, 5, 2, 4, 1])),
    (make_call("random_categorical", t([[-inf, 0.0], [inf, 9.0]]), seed=0), make_index([1, 0])),
    (make_call("dropout", t([1.0, 3.0, nan, inf]), 0.5, seed=0), t([2.0, 6.0, 0.0, 0.0])),
    (make_call("dropout", t([1.0]), 0.5, seed=t(1.0)), Raises(("DTypeError",))),
)
add_examples(
    "Random",
    (make_call("dropout", t([1.0, 3.0, 5.0]), 0.5, seed=0), [t([2.0, 2.0, 0.0])]),
    of_gradient=True,
)
