"""Lets FSDP, DDP and reentrant checkpoints find the values of masked and labeled tensors.

They use traversals of their own, which ignore the pytree registry and have no hook. A tensor that
they miss silently gets no backward hook, so each of those private functions is wrapped here.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

from tensorops import tree
from tensorops.import_hooks import when_imported
from tensorops.kernels import MaskedTensorBase, unwrap
from tensorops_torch.private_api import TRAVERSALS

_CONTAINER_TYPES = (MaskedTensorBase, tree.PyTreeNode)


def _list_values(container: Any) -> list[Any]:
    return [unwrap(leaf) for leaf in tree.leaves(container)]


def _replace_values(container: Any, values: Iterable[Any]) -> Any:
    """Return `container` with the next items of `values` as its values; keep masks and labels."""
    remaining = iter(values)

    def replace_leaf(leaf: Any) -> Any:
        value = next(remaining)
        return leaf._with_values(value) if isinstance(leaf, MaskedTensorBase) else value

    return tree.map(replace_leaf, container)


def _find_tensors(original: Callable[..., Any], value: Any, *args: Any) -> Any:
    return original(_list_values(value) if isinstance(value, _CONTAINER_TYPES) else value, *args)


def _replace_tensors(original: Callable[..., Any], value: Any, *args: Any) -> Any:
    if not isinstance(value, _CONTAINER_TYPES):
        return original(value, *args)
    return _replace_values(value, original(_list_values(value), *args))


def _apply_to_tensors(original: Callable[..., Any], fn: Callable[..., Any], container: Any) -> Any:
    # The original recurses through a closure, so the containers that it skips get a second pass.
    def apply(value: Any) -> Any:
        if isinstance(value, _CONTAINER_TYPES):
            return _replace_values(value, map(fn, _list_values(value)))
        parts = tree.split_node(value)
        if parts is None:
            return value
        build, context, _, children = parts
        results = [apply(child) for child in children]
        is_unchanged = all([new is old for new, old in zip(results, children, strict=True)])
        return value if is_unchanged else build(context, results)

    return apply(original(fn, container))


def _expand_containers(items: Iterable[Any]) -> tuple[Any, ...]:
    groups = [_list_values(x) if isinstance(x, _CONTAINER_TYPES) else [x] for x in items]
    return tuple([value for group in groups for value in group])


def _restore_containers(templates: Iterable[Any], values: Iterable[Any]) -> tuple[Any, ...]:
    remaining = iter(values)
    return tuple(
        [next(remaining) if x is None else _replace_values(x, remaining) for x in templates]
    )


def _make_templates(items: Iterable[Any]) -> list[Any]:
    """Return each container without its values, which must not be kept alive; None for the rest."""
    return [
        _replace_values(x, repeat(None)) if isinstance(x, _CONTAINER_TYPES) else None for x in items
    ]


def _apply_checkpoint(original: Callable[..., Any], function: Any, option: Any, *args: Any) -> Any:
    """Run `CheckpointFunction.apply`, which sees only arguments and results that are tensors."""
    input_templates = _make_templates(args)
    output_templates: list[Any] = []
    returns_container = False

    def run(*values: Any) -> Any:
        nonlocal returns_container
        result = function(*_restore_containers(input_templates, values))
        returns_container = isinstance(result, _CONTAINER_TYPES)
        outputs = result if isinstance(result, tuple) else (result,)
        if not any([isinstance(output, _CONTAINER_TYPES) for output in outputs]):
            return result
        output_templates[:] = _make_templates(outputs)
        return _expand_containers(outputs)

    result = original(run, option, *_expand_containers(args))
    if not output_templates:
        return result
    outputs = _restore_containers(output_templates, result)
    return outputs[0] if returns_container else outputs


def _wrap_functions(module_name: str) -> None:
    module = sys.modules[module_name]
    for name, kind in TRAVERSALS[module_name].items():
        original, wrapper = getattr(module, name, None), _WRAPPERS[kind]
        # Older releases lack some, and a module may have imported one that is wrapped already.
        if original is not None and getattr(original, "func", None) is not wrapper:
            setattr(module, name, functools.partial(wrapper, original))


def _wrap_checkpoint(module_name: str) -> None:
    function = sys.modules[module_name].CheckpointFunction
    function.apply = staticmethod(functools.partial(_apply_checkpoint, function.apply))


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "find": _find_tensors,
    "apply": _apply_to_tensors,
    "replace": _replace_tensors,
}
for _module_name in TRAVERSALS:
    when_imported(_module_name, _wrap_functions)
when_imported("torch.utils.checkpoint", _wrap_checkpoint)
