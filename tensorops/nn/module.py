"""The base class of layers and models."""

# PyTorch's compiler fails on annotations that are evaluated when an inner function is defined.
from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, dataclass_transform

from tensorops import tree
from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, UnsupportedError
from tensorops.nn import state_dicts
from tensorops.nn.structure import ModuleBase, find_ties, get_attributes, is_tensor, map_modules
from tensorops.nn.updates import BufferStore
from tensorops.protocols import Device, DTypeLike

_BUFFER_KEY = "tensorops.buffer"
_SUBCLASS_CALLBACKS: list[Callable[[type[Module]], None]] = []


def buffer() -> Any:
    """Declare a field of a `Module` whose tensors are saved and converted, but not trained.

    Integer and bool tensors are buffers without this. On a submodule it freezes every parameter.

    >>> from tensorops import nn
    >>> class Shift(nn.Module):
    ...     offset: np.ndarray = nn.buffer()
    >>> ops.grad(lambda shift: ops.sum(shift.offset))(Shift(ops.ones(2))).offset.tolist()
    [0.0, 0.0]
    """
    return dataclasses.field(metadata={_BUFFER_KEY: True})


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field, buffer))
class Module(ModuleBase):
    """An immutable dataclass and a tree. Subclass it, with no decorator, and define `__call__`.

    The leaves are the tensors, also those in submodules, lists, tuples, dicts and dataclasses.
    Numbers, strings, None and functions are static. A tensor that occurs twice is tied: it is one
    leaf. A subclass may define `__init__`, which then assigns every field that has no default.

    Raises:
        DTypeError: On construction, if a field is not assigned, or holds a mutable object that is
            not a tree.

    >>> from tensorops import nn
    >>> class Residual(nn.Module):
    ...     layer: nn.Linear
    ...     scale: float = 0.5
    ...
    ...     def __call__(self, x):
    ...         return x + self.scale * self.layer(x)
    >>> list(Residual(nn.Linear(2, 2, seed=0)).state_dict())
    ['layer.weight', 'layer.bias']
    """

    training = True
    """Whether `Dropout` drops and `BatchNorm` uses batch statistics. See `train` and `eval`."""

    _store: BufferStore | None = None
    """Receives `update_buffers`."""
    _delegate: Callable[..., Any] | None = None
    """Is called in place of this module, so that a framework's wrapper runs its hooks."""
    _is_initializing = False
    _has_custom_init = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._has_custom_init |= "__init__" in vars(cls)
        dataclasses.dataclass(cls, init=not cls._has_custom_init, repr=False, eq=False)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._buffer_names = tuple([field.name for field in fields if _BUFFER_KEY in field.metadata])
        cls.__replace__ = Module.replace  # type: ignore[attr-defined]
        for name, wrap in (("__init__", _wrap_init), ("__call__", _wrap_call)):
            method = inspect.getattr_static(cls, name, None)  # a mixin may define it
            if inspect.isfunction(method):
                setattr(cls, name, wrap(inspect.unwrap(method, stop=_is_not_wrapper)))
        for callback in _SUBCLASS_CALLBACKS:
            callback(cls)

    if not TYPE_CHECKING:  # to a type checker, this would allow every attribute

        def __setattr__(self, name, value):
            if not self._is_initializing:
                raise dataclasses.FrozenInstanceError(
                    f"{type(self).__name__} is immutable; replace({name}=...) returns a copy"
                )
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"{type(self).__name__} is immutable")

    def __getstate__(self) -> dict[str, Any]:
        state = get_attributes(self) | {"_ties": self._ties, "_placeholders": self._placeholders}
        state.pop("_store", None)
        return state

    def __repr__(self) -> str:
        def describe_leaf(x: Any) -> Any:
            return _Text(f"{get_ops(x).dtype_name(x)}{list(x.shape)}") if is_tensor(x) else x

        attributes = get_attributes(tree.map(describe_leaf, self))
        items = [f"{name}={x!r}" for name, x in attributes.items() if not name.startswith("_")]
        return f"{type(self).__name__}({', '.join(items)})"

    def _needs_seed(self) -> bool:
        """Return whether a parameter `seed` of `__call__` may be used in training."""
        return True

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with other attributes, without a call to `__init__`. Tensors are shared.

        Args:
            **changes: The new values, by attribute name.

        Raises:
            DTypeError: If a name is not an attribute, or a module cannot hold its value.

        >>> from tensorops import nn
        >>> nn.Dropout(0.5).replace(p=0.1)
        Dropout(p=0.1)
        """
        attributes = get_attributes(self)
        unknown_names = [name for name in changes if name not in attributes]
        if unknown_names:
            raise DTypeError(f"replace: {type(self).__name__} has no attributes {unknown_names}")
        module = object.__new__(type(self))
        for name, value in (attributes | changes).items():
            object.__setattr__(module, name, value)
        placeholders = [path for path in self._placeholders if path[0] not in changes]
        object.__setattr__(module, "_placeholders", tuple(placeholders))
        _record_ties(module)
        return module

    def train(self, mode: bool = True) -> Self:
        """Return a copy in which `training` is `mode`, also in every submodule.

        Args:
            mode: True for training, which is the mode of a new module, and False for evaluation.

        Raises:
            DTypeError: If `mode` is not a bool.
        """
        if type(mode) is not bool:
            raise DTypeError(f"train: mode must be a bool, got {type(mode).__name__}")

        def set_mode(_: Any, attributes: dict[str, Any]) -> dict[str, Any]:
            # The default is not stored, so that `eval().train()` restores the tree structure.
            others = {name: x for name, x in attributes.items() if name != "training"}
            return others if mode else others | {"training": False}

        module: Self = map_modules(set_mode, self)
        return module

    def eval(self) -> Self:
        """Return `train(False)`: a copy for evaluation."""
        return self.train(False)

    def to(self, backend: str, device: Device = None, dtype: DTypeLike = None) -> Self:
        """Return a copy on a backend. It shares no memory with this module.

        Args:
            backend: The name of the backend.
            device: The device, as in `ops.asarray`.
            dtype: The dtype for the real floating tensors; by default each keeps its own.

        Raises:
            BackendError: If `backend` or `device` is unknown.
            DTypeError: If `dtype` is not real floating.
        """
        ops = get_ops(backend)
        if dtype is not None and not ops.isdtype(dtype, "real floating"):
            raise DTypeError(f"to: dtype must be real floating, got dtype={dtype}")

        def convert_leaf(x: Any) -> Any:
            if x is None:
                return None
            target = dtype if get_ops(x).isdtype(x.dtype, "real floating") else None
            return ops.asarray(x, dtype=target, device=device, copy=True)

        module: Self = tree.map(convert_leaf, self)
        return module

    def state_dict(self) -> dict[str, Any]:
        """Return the parameters and buffers, by PyTorch's dotted keys. They are not copied.

        Raises:
            ValueError: If two tensors would have the same key.
        """
        return state_dicts.get_state_dict(self)

    def replace_state_dict(self, tensors: Mapping[str, Any]) -> Self:
        """Return a copy that holds copies of `tensors`, on this module's backend and devices.

        Args:
            tensors: A tensor of any backend for each key of `state_dict()`. It is cast to the dtype
                of the tensor that it replaces. A tied tensor needs only one of its keys.

        Raises:
            ShapeError: If a key is missing or unexpected, or its tensor has another shape.
            DTypeError: If a value is not a tensor, or is floating and replaces integers.
            ValueError: If the keys of a tied tensor hold different values.
        """
        module: Self = state_dicts.replace_state_dict(self, tensors)
        return module

    def map_parameters(self, function: Callable[..., Any], /, *others: Self) -> Self:
        """Like `tree.map`, but keep the buffers of this module.

        Args:
            function: Takes a parameter, then the leaf at the same path in each of `others`.
            *others: Modules of the same structure, such as gradients.

        Raises:
            ShapeError: If the structures differ.

        >>> from tensorops import nn
        >>> norm = nn.BatchNorm(1).map_parameters(lambda weight: weight * 3)
        >>> norm.weight.tolist(), norm.running_var.tolist()
        ([3.0], [1.0])
        """
        flags = iter(tree.mark_buffers(self))

        def map_leaf(x: Any, *rest: Any) -> Any:
            return x if next(flags) else function(x, *rest)

        module: Self = tree.map(map_leaf, self, *others)
        return module

    def update_buffers(self, function: Callable[[dict[str, Any]], Mapping[str, Any]], /) -> None:
        """Record new values of this module's own buffers, for `collect_updates` to return.

        Args:
            function: Maps the latest tensors of the `buffer()` fields, by name, to new values for
                some of them. Those are detached, and cast to the dtypes of the old ones.

        Raises:
            UnsupportedError: If the update would be lost: outside of `collect_updates` and
                `to_torch_module`, or in a transform or loop that began inside of them.
            ShapeError: If a name is not that of a buffer, or a shape changes.
        """
        subject = type(self).__name__
        if self._store is None:
            raise UnsupportedError(
                f"{subject}: the update of its buffers would be lost; call "
                "`result, model = nn.collect_updates(function)(model, ...)` to train, "
                "or `model = model.eval()` to evaluate"
            )
        for name, x in self._store.update(subject, function).items():
            object.__setattr__(self, name, x)  # this module is the private copy of one call


def get_parameter_mask[Model: Module](model: Model) -> Model:
    """Return `model` with True for each parameter and False for each buffer.

    Pass this function as the `mask` of an optax optimizer, so that it does not decay buffers.

    Args:
        model: A module.
    """
    mask: Model = tree.unflatten(tree.flatten(model)[1], [not x for x in tree.mark_buffers(model)])
    return mask


class _Text(str):
    """A string that is displayed without quotes."""

    __repr__ = str.__str__


def for_each_subclass(callback: Callable[[type[Module]], None]) -> None:
    """Call `callback` once with each subclass of `Module`, including those defined later."""
    _SUBCLASS_CALLBACKS.append(callback)
    classes = Module.__subclasses__()
    for module_type in classes:
        classes += [item for item in module_type.__subclasses__() if item not in classes]
        callback(module_type)


def _record_ties(module: Module) -> None:
    ties = find_ties(module)
    if ties:
        object.__setattr__(module, "_ties", ties)


def _is_not_wrapper(method: Any) -> bool:
    return getattr(method, "__globals__", None) is not globals()


def _wrap_init(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def initialize(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if self._is_initializing:  # a call of `super().__init__`
            init(self, *args, **kwargs)
            return
        object.__setattr__(self, "_is_initializing", True)
        init(self, *args, **kwargs)
        for field in dataclasses.fields(self):
            if field.name in self.__dict__:
                continue
            if field.default is not dataclasses.MISSING:
                setattr(self, field.name, field.default)
            elif field.default_factory is not dataclasses.MISSING:
                setattr(self, field.name, field.default_factory())
            else:
                raise DTypeError(f"{type(self).__name__}: __init__ must assign {field.name!r}")
        object.__setattr__(self, "_is_initializing", False)
        _record_ties(self)

    return initialize


def _wrap_call(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def dispatch_call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._delegate is None:
            return call(self, *args, **kwargs)
        return self._delegate(*args, **kwargs)

    return dispatch_call
