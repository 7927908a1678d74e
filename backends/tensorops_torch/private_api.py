"""Every private PyTorch name that the backend uses, with the reason. Check here on an upgrade.

Functions are direct aliases: `torch.compile` recognizes several of them by identity.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._guards import TracingContext
from torch._higher_order_ops.scan import scan as scan_operator
from torch._ops import _len_torch_dispatch_stack_pre_dispatch
from torch._subclasses import fake_tensor
from torch.autograd import forward_ad
from torch.utils import _pytree
from torch.utils.data._utils import collate

# No public function reports a tracer, a transform or a dispatch mode. A kernel must not read
# values, update in place or bypass the dispatcher under one.
count_function_modes = torch._C._len_torch_function_stack
count_dispatch_modes = torch._C._len_torch_dispatch_stack
count_pre_dispatch_modes: Callable[[], int] = _len_torch_dispatch_stack_pre_dispatch
get_dispatch_mode = torch._C._get_dispatch_mode
is_dispatch_key_included = torch._C._dispatch_tls_is_dispatch_key_included
PRE_DISPATCH_KEY = torch._C.DispatchKey.PreDispatch
TRACING_MODE_KEYS = torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY
is_transformed = torch._C._are_functorch_transforms_active
"""Whether a `torch.func` transform is active."""
get_transform_level = torch._C._functorch.maybe_current_level
"""The number of active `torch.func` transforms, or None."""
is_jit_tracing = torch._C._is_tracing
"""Whether `torch.jit.trace` is recording, without the Python overhead of `torch.jit.is_tracing`."""


def is_forward_mode() -> bool:
    """Return whether forward-mode differentiation is active. No tensor attribute reports it."""
    return forward_ad._current_level >= 0


# These tensors report a CPU device but have no memory that NumPy or a fused kernel could read.
FakeTensor = fake_tensor.FakeTensor
has_storage_object = torch._C._has_storage
is_zero_tensor = torch.Tensor._is_zerotensor

# Inside a `torch.func` transform, ops on an unwrapped tensor would wrap their results again.
disable_transforms = torch._C._DisableFuncTorch

# The only value checks that a graph can record. `torch.jit.trace` needs the functional one.
assert_async = torch._assert_async
functional_assert_async = torch._functional_assert_async

# `torch.func` and `torch.export` read this registry, which has no public interface.
register_pytree_node = _pytree.register_pytree_node
GetAttrKey = _pytree.GetAttrKey
PYTREE_NODES = _pytree.SUPPORTED_NODES

# The documented way to extend `default_collate`, in a private module.
COLLATE_FUNCTIONS = collate.default_collate_fn_map


COMPILED_BACKWARD_NAME = "CompiledFunctionBackward"
"""The name of a compiled function's autograd node."""

# Unlike `torch.cond` and `torch.while_loop`, it has no public name.
scan = scan_operator


def call_with_side_effects(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` in the body of a control flow operator, and let it mutate outer objects."""
    from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer

    return _disable_side_effect_safety_checks_for_current_subtracer(function, *args)


def get_capture_errors() -> tuple[type[Exception], ...]:
    """Return the errors of a control flow operator that the compiler cannot capture."""
    from torch._dynamo.exc import TorchRuntimeError, UncapturedHigherOrderOpError

    return TorchRuntimeError, UncapturedHigherOrderOpError


def compile_only_inlined(function: Callable[..., Any]) -> None:
    """Run `function` and its callees eagerly, unless the compiler traces it within a caller."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def assume_constant_result(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `torch.compiler.assume_constant_result`, without its slow import of the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@assume_constant_result  # so that it runs while the compiler traces
def allow_scalar_outputs() -> None:
    """Let the current graph read a scalar, as `fullgraph=True` does. Inductor's scan needs that."""
    shape_env: Any = TracingContext.get().fake_mode.shape_env  # type: ignore[union-attr]
    shape_env.settings = replace(shape_env.settings, allow_scalar_outputs=True)


# The modules below are slow to import, so they are named here and patched when they are imported.

DYNAMO_MODULE = "torch._dynamo"
"""Until this is imported, nothing can be compiled."""

# Dynamo's handlers of builtin operators, and its table of reflected methods. Both lack `@`.
DYNAMO_BUILTIN_MODULE = "torch._dynamo.variables.builtin"
DYNAMO_BUILTIN_CLASS = "BuiltinVariable"
DYNAMO_REFLECTED_METHODS = "BUILTIN_TO_TENSOR_RFN_MAP"

TRAVERSALS = {
    "torch.nn.parallel.distributed": {"_find_tensors": "find"},
    "torch.distributed.utils": {"_apply_to_tensors": "apply"},
    "torch.distributed.fsdp._runtime_utils": {"_apply_to_tensors": "apply"},
    "torch.distributed.fsdp._fully_shard._fsdp_state": {"_apply_to_tensors": "apply"},
    "torch.distributed.fsdp._common_utils": {
        "_apply_to_tensors": "apply",
        "_collect_grad_tensors": "find",
        "_replace_grad_tensors": "replace",
    },
}
"""By module, the functions with which DDP and FSDP traverse containers, and the kind of each.

They ignore the pytree registry and have no hook.
"""
