"""Labeled blocks and maps under `torch.func`, as pytrees, and under `torch.compile`."""

import sys
from typing import Any

import torch

from tensorops.labeled import TensorBlock, TensorMap
from tensorops.labeled.host import COMPILER_DISABLE_HOOKS
from tensorops_torch.private_api import DYNAMO_MODULE, register_pytree_node


def _register_pytree(kind: Any) -> None:
    register_pytree_node(
        kind,
        kind._flatten_node,
        lambda children, context: kind._unflatten_node(context, list(children)),
    )


_register_pytree(TensorBlock)
_register_pytree(TensorMap)
# `is_compiling` would miss the callees of a frame that the compiler has skipped.
COMPILER_DISABLE_HOOKS.append((lambda: DYNAMO_MODULE in sys.modules, torch.compiler.disable))
