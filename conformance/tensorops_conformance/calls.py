"""A call of one op, as data for the oracle and as source code for a backend.

The suite executes the same source that it prints when a check fails.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from . import oracle
from .nested import list_leaves, map_leaves
from .oracle.arrays import Array, Shape, flatten, iterate_positions, nest_values
from .oracle.dtypes import convert, get_kind, get_limits

LAYOUTS = (
    "np.broadcast_to({array}, {shape})",  # read-only
    "np.asarray({array}, order='F')",
    "np.flip(np.flip({array}).copy())",
    "np.stack([{array}] * 2, axis=-1)[..., 0]",
    "{array}.astype(np.dtype({dtype!r}).newbyteorder())",
)
"""Expression templates that store the same values in non-default memory layouts."""

FILL_VALUE_COUNT = 6
"""The number of fill values tried in masked-out elements. The one at `fill_index=0` is 1."""


def _get_fill_value(dtype: str, fill_index: int) -> Any:
    low, high = get_limits(dtype)
    if get_kind(dtype) in "fc":
        return (1, math.nan, math.inf, -math.inf, 0, high)[fill_index]
    return (1, high, low, 0, max(low, -1), high // 2)[fill_index]


@dataclass(frozen=True)
class Tensor:
    """An input tensor. If `data` is shorter than the element count, it repeats."""

    shape: Shape
    dtype: str
    data: Sequence[Any]
    valid: "Tensor | None" = None
    broadcast_shape: Shape | None = None
    """If set, the input is a view of this tensor broadcast to this shape."""

    def to_array(self) -> Array:
        """Return this tensor as an oracle `Array`."""
        own = Array(self.shape, self.dtype, self.data)
        shape = self.shape if self.broadcast_shape is None else self.broadcast_shape
        valid = None if self.valid is None else self.valid.to_array()
        data = [own[p] if valid is None or valid[p] else None for p in iterate_positions(shape)]
        return Array(shape, self.dtype, data, valid is not None)

    def _build_numpy_source(self, fill_index: int) -> str:
        dtype = self._host_dtype
        if len(self.data) != math.prod(self.shape) or not self.data:
            array = f"np.resize(np.array({self.data!r}, {dtype!r}), {self.shape})"
            if self.valid is None or not self.data:
                return array
            fill_value = f"np.array({_get_fill_value(self.dtype, fill_index)!r}, {dtype!r})"
            return f"np.where({self.valid._build_numpy_source(0)}, {array}, {fill_value})"
        data = self.to_array().data if self.valid else self.data
        fill_value = _get_fill_value(self.dtype, fill_index)
        data = [fill_value if value is None else value for value in data]
        return f"np.array({nest_values(data, self.shape)!r}, {dtype!r})"

    @property
    def _host_dtype(self) -> str:
        return "float32" if self.dtype == "bfloat16" else self.dtype

    def build_source(self, fill_index: int = 1, layout: str = "{array}") -> str:
        """Return an expression that builds this tensor."""
        source = self._build_numpy_source(fill_index)
        array = layout.format(array=source, shape=self.shape, dtype=self._host_dtype)
        dtype = "" if self.dtype == self._host_dtype else f", dtype={self.dtype!r}"
        tensor = f"ops.asarray({array}{dtype}, device=device)"
        if self.broadcast_shape is not None:
            return f"ops.broadcast_to({tensor}, {self.broadcast_shape})"
        if self.valid is not None:
            return f"MaskedTensor({tensor}, valid={self.valid.build_source(layout=layout)})"
        return tensor


def make_tensor(nested: Any, dtype: str | None = None) -> Tensor:
    """Return nested lists as a float32, int32 or bool input; `None` is a masked-out element."""
    shape, data = flatten(nested)
    types = set(map(type, data))
    dtype = dtype or ("float32" if float in types else "bool" if bool in types else "int32")
    valid = Tensor(shape, "bool", [value is not None for value in data]) if None in data else None
    return Tensor(shape, dtype, [convert(value, dtype) for value in data], valid)


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Call:
    """An op and its arguments, among which are `Tensor`s."""

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors among the arguments, in order."""
        return [leaf for leaf in list_leaves((self.args, self.kwargs)) if isinstance(leaf, Tensor)]

    @property
    def masked(self) -> bool:
        """Whether any operand is masked."""
        return any(x.valid is not None for x in self.tensors)

    def map(self, function: Callable[[int, Tensor], Any]) -> "Call":
        """Return this call with each tensor replaced by `function(index, tensor)`."""
        numbers = itertools.count()
        args, kwargs = map_leaves(
            lambda leaf: function(next(numbers), leaf) if isinstance(leaf, Tensor) else leaf,
            (self.args, self.kwargs),
        )
        return replace(self, args=args, kwargs=kwargs)

    def compute_expected(self, index_dtype: str, *, rounding: bool = True) -> Any:
        """Return the oracle's result, or a `Raises`."""
        call = self.map(lambda _, x: x.to_array())
        return oracle.evaluate(self.op, call.args, call.kwargs, index_dtype, rounding)

    def list_names(self, prefix: str = "x") -> list[str]:
        """Return the variable names of the tensors."""
        return [f"{prefix}{number}" for number in range(len(self.tensors))]

    def build_setup(
        self, prefix: str = "x", fill_index: int = 1, layout: int | None = None
    ) -> list[str]:
        """Return statements that build the tensors, in `LAYOUTS` from `layout` on if it is set."""
        lines = []
        for number, x in enumerate(self.tensors):
            form = "{array}" if layout is None else LAYOUTS[(layout + number) % len(LAYOUTS)]
            lines.append(f"{prefix}{number} = {x.build_source(fill_index, form)}")
        return lines

    def build_program(self, fill_index: int = 1, layout: int | None = None) -> list[str]:
        """Return statements that assign the call's result to `result`."""
        return [*self.build_setup("x", fill_index, layout), f"result = {self.build_expression()}"]

    def build_expression(self, prefix: str = "x") -> str:
        """Return the source of the call expression."""
        call = self.map(lambda number, _: _Source(f"{prefix}{number}"))
        parts = [*map(repr, call.args), *(f"{key}={value!r}" for key, value in call.kwargs.items())]
        return f"ops.{self.op}({', '.join(parts)})"


def make_call(op: str, *args: Any, **kwargs: Any) -> Call:
    """Return `ops.<op>(*args, **kwargs)` as data."""
    return Call(op, args, kwargs)
