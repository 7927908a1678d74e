"""The hook through which `Ops` handles masked tensors without importing them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Self


class MaskedTensorBase:
    """Native values, their compact mask, and optional axis names."""

    __slots__ = ("_names", "_valid", "_values")
    _values: Any
    _valid: Any
    _names: Any

    _concrete_class: ClassVar[Any]
    """`MaskedTensor`, which sets this."""

    def _flatten(self, *, expand: bool) -> tuple[list[Any], Hashable]:
        """Return the native tensors inside, values first, and the context for `_unflatten`.

        With `expand` all have the full shape, so that an axis can be mapped over.
        """
        raise NotImplementedError

    @classmethod
    def _unflatten(cls, context: Any, parts: Sequence[Any]) -> Self:
        """Invert `_flatten`, without checks: transforms pass placeholders for the parts."""
        raise NotImplementedError

    def _restore_names(self, result: Any, axes: Sequence[int], keepdims: bool) -> Any:
        """Return `result`, a reduction of this tensor over `axes`, with the names that remain."""
        raise NotImplementedError

    def _map(self, function: Callable[[Any], Any]) -> Self:
        """Return this tensor with `function` applied to each native tensor inside."""
        parts, context = self._flatten(expand=False)
        return self._unflatten(context, [function(part) for part in parts])

    def _with_values(self, values: Any) -> Self:
        """Return a tensor with this mask and other `values` of the same shape."""
        raise NotImplementedError


FOREIGN_MASK_CONVERTERS: list[Callable[[Any], MaskedTensorBase | None]] = []
"""Converters from other libraries' masked arrays. Each returns None for an unknown type."""


def unwrap(x: Any) -> Any:
    """Return the native values of a masked tensor, and any other object unchanged."""
    return x._values if isinstance(x, MaskedTensorBase) else x


def replace_values(x: Any, values: Any) -> Any:
    """Return the native `values`, with the mask and axis names of `x` if it has any."""
    return x._with_values(values) if isinstance(x, MaskedTensorBase) else values


def convert_foreign_masked(x: Any) -> Any:
    """Return another library's masked array as a masked tensor, and any other object unchanged."""
    for converter in FOREIGN_MASK_CONVERTERS:
        converted = converter(x)
        if converted is not None:
            return converted
    return x
