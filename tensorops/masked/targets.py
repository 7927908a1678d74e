"""Parses the arguments of `MaskedTensor.to`, whose types determine their meaning, as in PyTorch."""

from typing import Any

from tensorops import registry
from tensorops.dispatch import get_ops
from tensorops.dtypes import DTYPES
from tensorops.errors import DTypeError

_KEYWORDS = ("backend", "device", "dtype", "non_blocking", "copy")


def bind_targets(targets: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` and the positional `targets` by keyword, without those that are None."""
    pairs = list(options.items())
    flags = [target for target in targets if type(target) is bool]
    if len(flags) > 2:
        raise DTypeError(f"to: expected at most the flags non_blocking and copy, got {flags}")
    pairs += list(zip(("non_blocking", "copy"), flags, strict=False))
    for target in targets:
        if target is not None and type(target) is not bool:
            pairs += _classify_target(target)
    bound: dict[str, Any] = {}
    for keyword, value in pairs:
        if keyword not in _KEYWORDS:
            raise DTypeError(f"to: unknown keyword {keyword!r}; expected {', '.join(_KEYWORDS)}")
        if value is not None:
            if keyword in bound:
                raise DTypeError(f"to: got {keyword} twice, as {bound[keyword]!r} and {value!r}")
            bound[keyword] = value
    return bound


def _classify_target(target: Any) -> list[tuple[str, Any]]:
    if isinstance(target, str):
        if target in DTYPES:
            return [("dtype", target)]
        # A compiler cannot trace the search for backends, so the usual devices skip it.
        is_device = target.startswith(("cpu", "cuda")) or not registry.has_backend(target)
        return [("device" if is_device else "backend", target)]
    if isinstance(target, type) or type(target).__name__.lower().endswith("dtype"):
        return [("dtype", target)]
    if hasattr(target, "dtype"):
        ops = get_ops(target)
        return [("backend", ops.name), ("device", ops.device_of(target)), ("dtype", target.dtype)]
    return [("device", target)]
