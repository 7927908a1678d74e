"""PyTorch's gradients, compiler and value checks."""

import functools
import warnings
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from tensorops.errors import UnsupportedError
from tensorops.kernels import Array
from tensorops.kernels.function_cache import FunctionCache
from tensorops_torch.eager_gradients import differentiate
from tensorops_torch.private_api import (
    assert_async,
    disable_transforms,
    functional_assert_async,
    get_capture_errors,
    get_transform_level,
    is_forward_mode,
    is_jit_tracing,
    is_transformed,
)
from tensorops_torch.tensors import TorchTensors, has_storage, is_capturing, is_eager, is_symbolic

_CODE_OBJECTS = FunctionCache[CodeType]()


class TorchTransforms(TorchTensors):
    """Kernels that interact with autograd, `torch.func` and `torch.compile`."""

    def tracks_gradient(self, x: Array) -> bool:
        if x.requires_grad:
            return torch.is_grad_enabled() or is_forward_mode()
        # Neither a mapped tensor nor a dual one shows that it is being differentiated.
        is_active = is_transformed() or is_forward_mode()
        return is_active and (x.dtype.is_floating_point or x.dtype.is_complex)

    def get_trace_state(self) -> Any:
        if torch.compiler.is_dynamo_compiling():  # it rejects a side effect in control flow itself
            return None
        return super().get_trace_state(), get_transform_level()

    def stop_gradient(self, x: Array) -> Array:
        return x.detach()

    def require(
        self,
        values: Array,
        ok: Array,
        error: type[Exception],
        summary: str,
        detail: Callable[[Any], str] | None = None,
    ) -> Array:
        if is_symbolic():
            if is_transformed():
                return _add_dependency(values, _call_check_operator(ok, summary))
            _assert_all(ok, summary)
        elif is_jit_tracing():
            # A trace keeps only the ops that its outputs depend on.
            passed = ok.all().cpu()
            return _add_dependency(values, functional_assert_async(passed, summary, passed))
        elif has_storage(ok) and is_capturing(ok):
            raise UnsupportedError(
                f"a CUDA graph cannot contain the value check {summary!r}; "
                'for an index, pass mode="clip"'
            )
        elif is_transformed():
            all_values, all_ok = torch.func.debug_unwrap(values), torch.func.debug_unwrap(ok)
            with disable_transforms():
                if has_storage(all_ok) and not all_ok.all():
                    has_detail = detail is not None and all_values.shape == all_ok.shape
                    suffix = (
                        f": {detail(all_values[~all_ok][0].item())}"
                        if detail and has_detail
                        else ""
                    )
                    raise error(summary + suffix)
        elif has_storage(ok):
            super().require(values, ok, error, summary, detail)
        return values

    def replace_if(
        self, condition: Array, compute: Callable[..., Array], default: Array, *operands: Array
    ) -> Array:
        # On another device, `torch.cond` would wait for `condition` too.
        if not (torch.compiler.is_dynamo_compiling() and condition.is_cpu) or is_transformed():
            is_skipped = self.is_cheap_to_read(condition) and not condition
            return default if is_skipped else compute(*operands)
        # The branches may share no memory with their inputs, and must agree in their strides.
        return torch.cond(
            condition,
            lambda _, *inputs: compute(*inputs).clone(memory_format=torch.contiguous_format),
            lambda default_value, *_: default_value.clone(memory_format=torch.contiguous_format),
            (default, *[x.clone() for x in operands]),
        )

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # The compiler keeps its programs, and limits their number, per code object.
        name = f"call_{id(function)}"
        call.__code__ = _CODE_OBJECTS.get_value(
            function, lambda: call.__code__.replace(co_name=name)
        )
        compiled = torch.compile(call)

        @functools.wraps(function, updated=())
        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal compiled
            try:
                return compiled(*args, **kwargs)
            except get_capture_errors() as error:
                reason = str(error)
            # The compiler runs other unsupported code eagerly, but fails on control flow.
            result, compiled = function(*args, **kwargs), function
            message = f"jit: PyTorch cannot compile the function, so it runs eagerly: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return result

        return run

    def value_and_grad(
        self, function: Callable[[list[Array]], tuple[Array, list[Array]]], inputs: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        is_plain = is_eager() and not (is_forward_mode() or torch.is_inference_mode_enabled())
        if is_plain and inputs and not any([x.is_inference() for x in inputs]):
            result = differentiate(function, inputs)
            if result is not None:
                return result
        gradients, extra = torch.func.grad(function, has_aux=True)(inputs)
        return extra, gradients

    def vmap(
        self, function: Callable[[list[Array]], list[Array]], inputs: list[Array]
    ) -> list[Array]:
        if inputs[0].shape[0] == 0:  # many batching rules fail on an empty batch
            return NotImplemented
        # An output that depends on no mapped input is returned as a broadcast view.
        return [x.clone() if x.stride(0) == 0 else x for x in torch.func.vmap(function)(inputs)]


def _add_dependency(values: Array, passed: Array) -> Array:
    return torch.where(passed, values, torch.zeros_like(values))


# `assert_async` has no batching rule, so mapped code that is compiled checks through an operator.
_library = torch.library.Library("tensorops", "DEF")
_library.define("checked(Tensor ok, str summary) -> Tensor")


def _assert_all(ok: Array, summary: str) -> Array:
    passed = ok.all()
    # On the host, because a failed assertion on a GPU destroys the process's CUDA context.
    assert_async(passed.cpu(), summary)
    return passed


def _call_check_operator(ok: Array, summary: str) -> Array:
    return torch.ops.tensorops.checked(ok, summary)


_library.impl("checked", _assert_all, "CompositeExplicitAutograd")
_library.impl("checked", lambda ok, summary: ok.new_empty(()), "Meta")
torch.library.register_vmap(
    "tensorops::checked",
    lambda info, dims, ok, summary: (_call_check_operator(ok, summary), None),
    lib=_library,
)
