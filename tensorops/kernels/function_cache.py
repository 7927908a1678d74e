"""A per-function cache, for the functions that a backend compiles."""

import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any


class FunctionCache[V]:
    """One value per function or bound method, freed with it. The value must not refer to it."""

    def __init__(self) -> None:
        self._values: dict[tuple[int, Any], V] = {}

    def get_value(self, function: Callable[..., Any], create_value: Callable[[], V]) -> V:
        """Return the value for `function`, which `create_value` makes on the first call."""
        # Each attribute access makes a new bound method, so its instance is the key.
        owner, method = (
            (function.__self__, function.__func__)
            if isinstance(function, MethodType)
            else (function, None)
        )
        if not type(owner).__weakrefoffset__:
            return create_value()
        key = id(owner), method
        if key not in self._values:
            self._values[key] = create_value()
            weakref.finalize(owner, self._values.pop, key, None)
        return self._values[key]
