"""Modules as PyTorch pytrees, and as `torch.nn.Module`s."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch

from tensorops import tree
from tensorops.errors import DTypeError
from tensorops.nn.module import Module, for_each_subclass
from tensorops.nn.structure import (
    Path,
    flatten_module,
    format_path,
    is_tensor,
    unflatten_module,
)
from tensorops.nn.updates import BufferStore
from tensorops_torch.private_api import register_pytree_node


def to_torch_module(model: Module) -> "TorchModule":
    """Return a `torch.nn.Module` that computes what `model` does, with copies of its tensors.

    It has the keys of `model.state_dict()`, and a PyTorch submodule for each submodule, so hooks
    and `fully_shard` apply to each. Tied tensors stay tied. `train()` and `eval()` set the mode,
    and buffers are updated in place. In training, a `__call__` whose parameter `seed` gets no value
    receives one from PyTorch's generator.

    Args:
        model: A module on any backend. One on PyTorch keeps its devices.

    Raises:
        DTypeError: If `model` is not a module, or holds a masked tensor.
        ValueError: If PyTorch does not allow the name of an attribute or a dict key.
    """
    if not isinstance(model, Module):
        raise DTypeError(f"to_torch_module: model must be a Module, got {type(model).__name__}")
    with torch.no_grad():
        return TorchModule(model.to("torch"), (), {}, False)


class _Container(torch.nn.Module):
    """The tensors and submodules of a list, a tuple, a dict or a dataclass."""

    def __init__(self, training: bool) -> None:
        super().__init__()
        self.training = training
        self._keys: list[Any] = []

    def __getitem__(self, key: Any) -> Any:
        is_negative = type(key) is int and key < 0 and key not in self._keys
        return getattr(self, str(self._keys[key] if is_negative else key))

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return iter([self[key] for key in self._keys])


class _InPlaceStore(BufferStore):
    """Writes updates to the buffers of a PyTorch module."""

    def __init__(self, buffers: dict[str, torch.Tensor]) -> None:
        super().__init__(next(iter(buffers.values())))
        self.buffers = buffers

    def read_buffers(self) -> dict[str, Any]:
        return self.buffers

    def write_buffer(self, name: str, x: Any) -> None:
        self.buffers[name].copy_(x)


class TorchModule(torch.nn.Module):
    """The result of `to_torch_module`. Each call rebuilds the module from the current tensors."""

    def __init__(
        self, module: Module, prefix: Path, shared: dict[Any, Any], is_frozen: bool
    ) -> None:
        super().__init__()
        self.training = module.training
        children, _, entries = flatten_module(module, deep=False)
        self._layout = flatten_module(module.train(), deep=False).layout  # without the mode
        self._class_name = type(module).__name__
        self._paths = [tuple([str(key) for key in entry.path]) for entry in entries]
        self._buffer_names = [
            format_path(entry.path)
            for entry, child in zip(entries, children, strict=True)
            if len(entry.path) == 1 and (entry.is_declared_buffer or is_frozen) and is_tensor(child)
        ]
        self._seed_index = _find_seed_index(module) if module._needs_seed() else None
        for (path, _, is_declared_buffer), child in zip(entries, children, strict=True):
            full_path, is_buffer = (*prefix, *path), is_frozen or is_declared_buffer
            if isinstance(child, Module):
                # A repeated layer is one submodule: a move to a device would untie its buffers.
                leaves, structure = tree.flatten(child)
                key = (structure, is_buffer, *map(id, leaves)) if leaves else full_path
                child = shared.setdefault(key, TorchModule(child, full_path, shared, is_buffer))
            elif not isinstance(child, torch.Tensor):
                raise DTypeError(
                    f"to_torch_module: {format_path(full_path)} must be a plain tensor, "
                    f"got {type(child).__name__}"
                )
            elif not is_buffer and (child.is_floating_point() or child.is_complex()):
                child = shared.setdefault(id(child), torch.nn.Parameter(child))
            try:
                _register_child(self, path, child)
            except KeyError as error:
                raise ValueError(
                    f"to_torch_module: cannot register {format_path(full_path)!r}: {error.args[0]}"
                ) from None

    def _get_name(self) -> str:
        return self._class_name

    def get_module(self) -> Any:
        """Return the module with the current tensors, to call a method other than `__call__`."""
        children = []
        for path in self._paths:
            child: Any = self
            for name in path:
                child = getattr(child, name)
            # A wrapper, such as that of activation checkpointing, forwards `get_module`.
            if hasattr(child, "get_module"):
                delegate, child = child, child.get_module()
                object.__setattr__(child, "_delegate", delegate)
            children.append(child)
        module = unflatten_module(self._layout, children)
        if not self.training:
            object.__setattr__(module, "training", False)
        if self._buffer_names:
            buffers = {name: getattr(self, name) for name in self._buffer_names}
            object.__setattr__(module, "_store", _InPlaceStore(buffers))
        return module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        index = self._seed_index
        if self.training and index is not None:
            if 0 <= index < len(args):
                if args[index] is None:
                    args = (*args[:index], _draw_seed(), *args[index + 1 :])
            elif kwargs.get("seed") is None:
                kwargs["seed"] = _draw_seed()
        return self.get_module()(*args, **kwargs)


def _draw_seed() -> torch.Tensor:
    return torch.randint(1 << 62, ())


def _find_seed_index(module: Any) -> int | None:
    """Return the position of `seed` in `__call__`: -1 if it is keyword-only, None if absent."""
    parameters = inspect.signature(module.__call__).parameters if callable(module) else {}
    if "seed" not in parameters:
        return None
    is_keyword_only = parameters["seed"].kind is inspect.Parameter.KEYWORD_ONLY
    return -1 if is_keyword_only else list(parameters).index("seed")


def _register_child(owner: Any, path: Path, child: Any) -> None:
    """Register a parameter, buffer or module, and a container for each key that leads to it."""
    key, name = path[0], str(path[0])
    if isinstance(owner, _Container) and key not in owner._keys:
        owner._keys.append(key)
    if len(path) > 1:
        if not isinstance(getattr(owner, name, None), _Container):
            owner.add_module(name, _Container(owner.training))
        _register_child(getattr(owner, name), path[1:], child)
    elif hasattr(owner, name):
        raise KeyError(f"attribute {name!r} already exists")
    elif isinstance(child, torch.nn.Module):
        owner.add_module(name, child)
    elif isinstance(child, torch.nn.Parameter):
        owner.register_parameter(name, child)
    else:
        owner.register_buffer(name, child)


def _register_pytree(kind: type[Module]) -> None:
    register_pytree_node(
        kind,
        kind._flatten_node,
        lambda children, context: kind._unflatten_node(context, children),
    )


for_each_subclass(_register_pytree)
