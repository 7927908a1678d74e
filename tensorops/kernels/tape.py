"""The record of a differentiated computation, and its backward pass."""

import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from tensorops.dtypes import COMPLEX, FLOAT32, DType
from tensorops.kernels.base import Kernels
from tensorops.kernels.standard import Array

_COUNTER = itertools.count()


class SparseGradient(NamedTuple):
    """The gradient of a few elements. A dense one per read would make a loop quadratic."""

    values: Array
    add_to: Callable[[Array, Array], Array]
    """Returns a dense gradient, which it may overwrite, with `values` added."""


type Pullback = Callable[[Array], Array | SparseGradient]
"""Maps the gradient of a result to that of one operand, or of that operand broadcast."""


class Tape:
    """One call of `grad`. A call within it has a higher level."""

    __slots__ = ("is_nested", "level")

    def __init__(self) -> None:
        self.level = next(_COUNTER)
        self.is_nested = bool(OPEN_TAPES)
        """Whether another tape, of any thread, may follow the values of this one's variables."""


OPEN_TAPES: set[Tape] = set()
"""The tapes whose functions are running."""


class Node:
    """A recorded result. Only its consumers refer to it, so an unused branch is freed at once."""

    __slots__ = ("dtype", "edges", "order", "shape")

    def __init__(self, shape: Any, dtype: DType, edges: Sequence[tuple["Node", Pullback]]) -> None:
        self.shape, self.dtype, self.edges, self.order = shape, dtype, edges, next(_COUNTER)


class VariableBase:
    """A floating tensor that a tape follows. Its values may be a variable of an outer tape."""

    __slots__ = ("_node", "_tape", "_values", "dtype", "ndim", "shape")

    native_type: ClassVar[type]
    _get_class: ClassVar[Callable[[type], type["VariableBase"]]]
    """Returns the class of the variables for a `native_type`. The autodiff package sets it."""

    def __init__(self, values: Array, node: Node, tape: Tape) -> None:
        self._values, self._node, self._tape = values, node, tape
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, values.dtype


def detach(x: Any) -> Any:
    """Return the native tensor in a variable, and any other object unchanged."""
    while isinstance(x, VariableBase):
        x = x._values
    return x


def backpropagate(k: Kernels, root: Node, seed: Array) -> dict[Node, Array]:
    """Return the gradient of each input that `root` depends on. It consumes the nodes."""
    totals, owned, pending = {root: seed}, set(), [(-root.order, root)]
    while pending:
        node = heapq.heappop(pending)[1]  # all its consumers are newer, and so are done
        if not node.edges:
            continue
        gradient = k.cast(totals.pop(node), node.dtype)
        edges, node.edges = node.edges, ()
        for parent, pullback in edges:
            term, total = pullback(gradient), totals.get(parent)
            if total is None:
                heapq.heappush(pending, (-parent.order, parent))
            if type(term) is SparseGradient:
                values = k.upcast_half(term.values)
                if total is None:
                    total = k.full(parent.shape, 0, k.dtype_of(values), k.device_of(values))
                elif parent not in owned:
                    total = k.copy(total)
                totals[parent] = term.add_to(total, values)
            elif total is None:
                totals[parent] = _match_operand(k, term, parent)
                continue
            else:
                totals[parent] = k.add(total, _match_operand(k, term, parent))
            owned.add(parent)
    return totals


def _match_operand(k: Kernels, gradient: Array, node: Node) -> Array:
    """Undo the broadcasting and the casts of an operand. Half precision accumulates in float32."""
    if k.dtype_info_by_native[gradient.dtype] is not node.dtype or node.dtype.is_half:
        if k.dtype_of(gradient).kind == COMPLEX and node.dtype.kind != COMPLEX:
            gradient = k.real(gradient)
        gradient = k.cast(gradient, FLOAT32 if node.dtype.is_half else node.dtype)
    if gradient.shape == node.shape:
        return gradient
    sizes = (1,) * (gradient.ndim - len(node.shape)) + tuple(node.shape)
    axes = tuple([axis for axis, size in enumerate(sizes) if size != gradient.shape[axis]])
    return k.reshape(k.sum_unguarded(gradient, axes, False) if axes else gradient, node.shape)
