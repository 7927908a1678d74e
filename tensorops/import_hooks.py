"""Runs a callback when a framework is imported, before or after tensorops."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _ImportObserver:
    """A meta path finder that delegates the search, and calls back after a module executes."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[str], object]]] = {}
        self.searching: set[str] = set()  # another import hook may call this finder recursively

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.callbacks or name in self.searching:
            return None
        self.searching.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, specs), None)
        finally:
            self.searching.discard(name)
        if spec is not None and spec.loader is not None:
            self._wrap_loader(spec.loader)
        return spec

    def _wrap_loader(self, loader: Any) -> None:
        exec_module = loader.exec_module

        def exec_and_notify(module: ModuleType) -> None:
            exec_module(module)
            for callback in self.callbacks.pop(module.__name__, ()):
                callback(module.__name__)

        loader.exec_module = exec_and_notify


_OBSERVER = _ImportObserver()
sys.meta_path.insert(0, _OBSERVER)


def when_imported(name: str, callback: Callable[[str], object]) -> None:
    """Call `callback(name)` once the module `name` is imported: now, if it has been."""
    if sys.modules.get(name) is not None:
        callback(name)
    else:
        _OBSERVER.callbacks.setdefault(name, []).append(callback)


def when_imported_with_wrapper(name: str, wrapper: str, callback: Callable[[str], object]) -> None:
    """Like `when_imported`. If the module `wrapper` is what imports `name`, wait for it too."""
    deferred = []

    def on_name(_: str) -> None:
        if wrapper in sys.modules:
            deferred.append(name)
        else:
            callback(name)

    def on_wrapper(_: str) -> None:
        if deferred:
            callback(deferred.pop())

    when_imported(name, on_name)
    when_imported(wrapper, on_wrapper)
