"""The workloads of the shape and indexing ops. A peer moves the mask with the values."""

from typing import Any

from benchmarks.sweep.frameworks import make_key
from benchmarks.sweep.workload import Function, Masked, Workload


def _declare_rearrangement(name: str, call: Function) -> Workload:
    """For an op whose native function accepts the same arguments, and a compact mask."""

    def rearrange(xp: Any, x: Any, valid: Any) -> Masked:
        op = getattr(xp, name)
        return Masked(call(op, x), call(op, valid))

    return Workload(call, rearrange, axis=0)


def _declare_along_axis(call: Function, move: Function) -> Workload:
    """For an op that changes one axis, and thus no mask of size 1 on that axis."""
    return Workload(
        call,
        lambda xp, x, valid, axis: Masked(
            move(xp, x, axis), valid if valid.shape[axis] == 1 else move(xp, valid, axis)
        ),
    )


def _declare_triangle(name: str, opposite: str, diagonal: int) -> Workload:
    def keep_triangle(xp: Any, x: Any, valid: Any) -> Masked:
        zeroed = getattr(xp, opposite)(xp.ones_like(x[(0,) * (x.ndim - 2)], dtype=bool), diagonal)
        return Masked(getattr(xp, name)(x), valid | zeroed)

    return Workload(lambda op, x: op(x), keep_triangle, axis=0)


def _split(xp: Any, x: Any, valid: Any, axis: int) -> list[Masked]:
    keys = make_key(axis, slice(1)), make_key(axis, slice(1, None))
    return [Masked(x[key], valid if valid.shape[axis] == 1 else valid[key]) for key in keys]


def _unstack(xp: Any, x: Any, valid: Any) -> list[Masked]:
    return list(map(Masked, xp.unstack(x), xp.unstack(valid)))


def _pad(xp: Any, x: Any, valid: Any) -> Masked:
    widths = _make_widths(x)
    return Masked(xp.pad(x, widths, constant_values=0), xp.pad(valid, widths, constant_values=True))


def _make_widths(x: Any) -> list[tuple[int, int]]:
    return [(1, 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]


def _assign_slice(xp: Any, x: Any, valid: Any, y: Any, y_valid: Any) -> Masked:
    return Masked(xp.assign(x, slice(1), y[:1]), xp.assign(valid, slice(1), y_valid[:1]))


def _gather(xp: Any, x: Any, valid: Any, full_valid: Any, index: Any, axis: int) -> Masked:
    if valid.shape[axis] > 1:
        valid = xp.take_along_axis(full_valid, index, axis)
    return Masked(xp.take_along_axis(x, index, axis), valid)


def _select(xp: Any, x: Any, valid: Any, slice_index: Any, axis: int) -> Masked:
    if valid.shape[axis] > 1:
        valid = xp.take(valid, slice_index, axis)
    return Masked(xp.take(x, slice_index, axis), valid)


def _make_grid(xp: Any, x: Any, valid: Any) -> list[Masked]:
    shape = x.shape[::-1]
    return [
        Masked(xp.broadcast_to(x[:, 0], shape), valid[:, 0]),
        Masked(xp.broadcast_to(x[0, :, None], shape), valid[0, :, None]),
    ]


_GATHER = Workload(lambda op, x, index, axis: op(x, index, axis=axis), _gather)
_SELECT = Workload(lambda op, x, slice_index, axis: op(x, slice_index, axis=axis), _select)

WORKLOADS = {
    **{
        name: _declare_rearrangement(name, call)
        for name, call in {
            "permute_dims": lambda op, x: op(x, (1, 0, 2)[: x.ndim]),
            "swapaxes": lambda op, x: op(x, 0, 1),
            "matrix_transpose": lambda op, x: op(x),
            "moveaxis": lambda op, x: op(x, 0, -1),
            "expand_dims": lambda op, x: op(x, 1),
            "squeeze": lambda op, x: op(x[:1], 0),
            "reshape": lambda op, x: op(x, (-1, *x.shape[2:])),
            "tile": lambda op, x: op(x, (2, 1, 1)[: x.ndim]),
        }.items()
    },
    "broadcast_to": Workload(
        lambda op, x, shape: op(x, (2, *shape)),
        lambda xp, x, shape: xp.broadcast_to(x, (2, *shape)),
        axis=0,
    ),
    "broadcast_arrays": Workload(
        lambda op, x, y: op(x[:1], y), lambda xp, x, y: xp.broadcast_arrays(x[:1], y), axis=0
    ),
    "meshgrid": Workload(lambda op, x: op(x[:, 0], x[0]), _make_grid, axis=0, ranks=(2,)),
    "tril": _declare_triangle("tril", "triu", 1),
    "triu": _declare_triangle("triu", "tril", -1),
    "flip": _declare_along_axis(
        lambda op, x, axis: op(x, axis=axis), lambda xp, x, axis: xp.flip(x, (axis,))
    ),
    "roll": _declare_along_axis(
        lambda op, x, axis: op(x, 1, axis=axis), lambda xp, x, axis: xp.roll(x, 1, axis)
    ),
    "repeat": _declare_along_axis(
        lambda op, x, axis: op(x, 2, axis=axis), lambda xp, x, axis: xp.repeat(x, 2, axis)
    ),
    "repeat_dim": _declare_along_axis(
        lambda op, x, axis: op(x, 2, axis=axis), lambda xp, x, axis: xp.concat([x, x], axis=axis)
    ),
    "concat": _declare_along_axis(
        lambda op, x, axis: op([x, x], axis=axis), lambda xp, x, axis: xp.concat([x, x], axis=axis)
    ),
    "slice": _declare_along_axis(
        lambda op, x, axis: op(x, make_key(axis, slice(1, None))),
        lambda xp, x, axis: x[make_key(axis, slice(1, None))],
    ),
    "stack": Workload(
        lambda op, x, y, axis: op([x, y], axis=axis),
        lambda xp, x, valid, y, y_valid, axis: Masked(
            xp.stack([x, y], axis), xp.stack([valid, y_valid], axis)
        ),
    ),
    "split": Workload(lambda op, x, length, axis: op(x, [1, length - 1], axis=axis), _split),
    # One output per item of a whole batch would take minutes to compile.
    "unstack": Workload(
        lambda op, x: op(x[:8]), lambda xp, x, valid: _unstack(xp, x[:8], valid[:8]), axis=0
    ),
    "pad": Workload(lambda op, x: op(x, _make_widths(x)), _pad, axis=1),
    "slice_assign": Workload(lambda op, x, y: op(x, slice(1), y[:1]), _assign_slice, axis=0),
    "gather": _GATHER,
    "take_along_axis": _GATHER,
    "index_select": _SELECT,
    "take": _SELECT,
    "one_hot": Workload(
        lambda op, x: op(x, 16),
        lambda xp, x, valid: xp.one_hot(xp.where(valid, x, 0), 16),
        distribution="integer",
        axis=0,
    ),
    "scatter": Workload(
        lambda op, plain, index, x, axis: op(plain, index, x, axis=axis),
        lambda xp, plain, index, x, valid, axis: xp.scatter_add(
            plain, axis, index, xp.where(valid, x, 0.0)
        ),
    ),
    "select_assign": Workload(
        lambda op, plain, slice_index, x, axis: op(plain, slice_index, x, axis=axis),
        lambda xp, plain, slice_index, x, valid, axis: xp.index_add(
            plain, axis, slice_index, xp.where(valid, x, 0.0)
        ),
    ),
}
