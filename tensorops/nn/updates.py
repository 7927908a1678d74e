"""Updates of buffers, such as running statistics, as part of a function's result."""

# PyTorch's compiler fails on `P.args` if it is evaluated when an inner function is defined.
from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

from tensorops import tree
from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, ShapeError, UnsupportedError
from tensorops.nn.structure import ModuleBase, Path, flatten_module, is_tensor, map_modules

P = ParamSpec("P")
R = TypeVar("R")
Model = TypeVar("Model", bound=ModuleBase)


class BufferStore(tree.Leaf):
    """The latest buffers of one module during one call. Copies of the module share it."""

    def __init__(self, buffer: Any) -> None:
        self.ops = get_ops(buffer)
        self.trace_state = self.ops.kernels.get_trace_state()

    def read_buffers(self) -> dict[str, Any]:
        """Return the buffers by name."""
        raise NotImplementedError

    def write_buffer(self, name: str, x: Any) -> None:
        """Replace one buffer."""
        raise NotImplementedError

    def update(
        self, subject: str, function: Callable[[dict[str, Any]], Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Implement `Module.update_buffers`, and return the buffers."""
        ops = self.ops
        trace_state = ops.kernels.get_trace_state()
        if not (trace_state is None or self.trace_state is None or trace_state == self.trace_state):
            raise UnsupportedError(
                f"{subject}: the update of its buffers would be lost in a transform or loop; "
                "apply nn.collect_updates to the innermost function and return the module from "
                "it, or call eval() on this layer"
            )
        buffers = self.read_buffers()
        for name, value in function(dict(buffers)).items():
            if name not in buffers:
                raise ShapeError(f"{subject}: {name!r} is not among the buffers {list(buffers)}")
            old = buffers[name]
            x = ops.stop_gradient(ops.asarray(value, dtype=old.dtype, copy=True))
            if tuple(x.shape) != tuple(old.shape):
                raise ShapeError(
                    f"{subject}: {name!r} must keep shape {tuple(old.shape)}, got {tuple(x.shape)}"
                )
            self.write_buffer(name, x)
        return self.read_buffers()


class _LeafStore(BufferStore):
    """Keeps the buffers in the list of a model's leaves, where tied ones have one index."""

    def __init__(self, leaves: list[Any], indices: dict[str, int]) -> None:
        super().__init__(leaves[next(iter(indices.values()))])
        self.leaves, self.indices, self.is_open = leaves, indices, True

    def read_buffers(self) -> dict[str, Any]:
        if not self.is_open:
            raise UnsupportedError(
                "collect_updates: the call has returned, so this update of a buffer would be lost; "
                "use the module that it returned"
            )
        return {name: self.leaves[index] for name, index in self.indices.items()}

    def write_buffer(self, name: str, x: Any) -> None:
        self.leaves[self.indices[name]] = x


def collect_updates(
    function: Callable[Concatenate[Model, P], R], /
) -> Callable[Concatenate[Model, P], tuple[R, Model]]:
    """Return a pure function that gives `(result, model)`, with the buffers of `model` updated.

    Apply it before any transform, as in `ops.grad(collect_updates(loss), has_aux=True)`. A layer
    that is called twice is updated twice, and the model that is passed in does not change.

    Args:
        function: Takes a module as its first argument.

    Raises:
        DTypeError: On a call, if the first argument is not a module.
        UnsupportedError: On a call, if an outer call collects the updates of that module.

    >>> from tensorops import nn
    >>> run = nn.collect_updates(lambda norm, x: norm(x))
    >>> output, norm = run(nn.BatchNorm(1), ops.asarray([[9.0], [11.0]]))
    >>> norm.running_mean.tolist()
    [1.0]
    """

    @functools.wraps(function, updated=())
    def run(model: Model, /, *args: P.args, **kwargs: P.kwargs) -> tuple[R, Model]:
        if not isinstance(model, ModuleBase):
            raise DTypeError(
                f"collect_updates: the first argument must be a Module, got {type(model).__name__}"
            )
        leaves, _, entries = flatten_module(model, deep=True)
        buffer_indices: dict[Path, dict[str, int]] = {}
        for path, index, is_declared_buffer in entries:
            if is_declared_buffer and is_tensor(leaves[index]):
                buffer_indices.setdefault(path[:-1], {})[path[-1]] = index
        stores: list[_LeafStore] = []

        def attach_store(path: Path, attributes: dict[str, Any]) -> dict[str, Any]:
            if "_store" in attributes:
                raise UnsupportedError(
                    "collect_updates: an outer collect_updates or to_torch_module receives the "
                    "updates of this module, and would lose these; call the function directly"
                )
            if path not in buffer_indices:
                return attributes
            stores.append(_LeafStore(leaves, buffer_indices[path]))
            return attributes | {"_store": stores[-1]}

        result = function(map_modules(attach_store, model), *args, **kwargs)
        for store in stores:
            store.is_open = False
        return result, tree.unflatten(tree.flatten(model)[1], leaves)

    return run
