"""PyTorch's elementwise ops, where they depart from the contract or have a fused kernel."""

from typing import Any

import torch
from torch.nn import functional

from tensorops.dtypes import INT, SCALAR_KINDS, Scalar
from tensorops.kernels import Array
from tensorops.ops.arithmetic import check_exponent
from tensorops.ops.selection import nan_to_num
from tensorops.ops.special_values import correct_zero_signs
from tensorops_torch import inductor
from tensorops_torch.tensors import TorchTensors

_IN_PLACE = {"add": "add_", "subtract": "sub_", "multiply": "mul_", "divide": "div_"}
_QUOTIENT_LIMITS = {torch.bfloat16: 2.0**100, torch.float32: 2.0**100, torch.float64: 2.0**900}


class TorchElementwise(TorchTensors):
    """Elementwise kernels."""

    required_overrides = ("elementwise_complex",)

    def elementwise_complex(self, op: str, *operands: Array) -> Array:
        if op not in ("add", "subtract"):
            return NotImplemented
        # PyTorch multiplies by `alpha` first, which turns an infinity's other part into NaN.
        kernel, (a, b) = getattr(self, op), operands
        return torch.complex(kernel(a.real, b.real), kernel(a.imag, b.imag))

    def elementwise_into(self, op: str, *operands: Array) -> Array:
        x = operands[0]
        if x.dtype.is_complex or not self.is_reusable(*operands):
            return NotImplemented
        if op == "clamp":
            return x.clamp_(operands[1], operands[2])
        if op == "pow":
            exponent = check_exponent(self, *operands)
            is_in_place = self.correct_power_base(x, exponent) is x
            return x.pow_(exponent) if is_in_place else self.pow(x, exponent)
        return getattr(x, _IN_PLACE[op])(operands[1])

    def abs(self, x: Array) -> Array:
        return torch.abs(torch.where(x == 0, x.detach(), x) if self.tracks_gradient(x) else x)

    def acos(self, x: Array) -> Array:
        result = torch.acos(x)
        if not x.dtype.is_complex:
            return result
        is_wrong = (result.imag == 0) & (result.imag.signbit() == x.imag.signbit())
        return correct_zero_signs(self, result, is_wrong, result.conj_physical())

    def pow(self, x: Array, exponent: Any) -> Array:
        return torch.pow(self.correct_power_base(x, exponent), exponent)

    def atanh(self, x: Array) -> Array:
        return inductor.atanh(x) if inductor.generates_code_for(x) else torch.atanh(x)

    def acosh(self, x: Array) -> Array:
        return inductor.acosh(x) if inductor.generates_code_for(x) else torch.acosh(x)

    def hypot(self, a: Array, b: Array) -> Array:
        return self.zero_gradient_at_origin(torch.hypot, a, b)

    def sign(self, x: Array) -> Array:
        if x.dtype.is_complex:
            return torch.where(x.isnan(), x.detach(), x.sgn())
        # PyTorch's is 0 for NaN. A clamp keeps NaN, and is several times faster than `where`.
        return x.sign() + x.detach().clamp(0, 0) if x.dtype.is_floating_point else x.sign()

    def floor_divide(self, x: Array, divisor: Any) -> Array:
        if x.dtype.is_floating_point:  # PyTorch's floor_divide has no gradient, not even 0
            return torch.div(x, divisor, rounding_mode="floor")
        if not self._may_trap(x, divisor):
            return torch.floor_divide(x, divisor)
        if isinstance(divisor, int):
            return -x
        negates = divisor == -1
        return torch.where(negates, -x, torch.floor_divide(x, divisor.masked_fill(negates, 1)))

    def remainder(self, x: Array, divisor: Any) -> Array:
        if self._may_trap(x, divisor):
            divisor = 1 if isinstance(divisor, int) else divisor.masked_fill(divisor == -1, 1)
        if not (x.is_cpu and x.dtype in _QUOTIENT_LIMITS):
            return self._remainder(x, divisor)
        if self.is_cheap_to_read(x):
            result = self._remainder(x, divisor)
            if self.is_cheap_to_read(result) and not result.isnan().any():
                return result
        # The vectorized kernel gives NaN for a huge quotient, so large multiples are removed first.
        if not isinstance(divisor, torch.Tensor):
            divisor = self.make_scalar(divisor, self.dtype_of(x), x)
        step = _QUOTIENT_LIMITS[x.dtype]
        return self._remainder(x.fmod(divisor * step * step).fmod(divisor * step), divisor)

    def _remainder(self, x: Array, divisor: Any) -> Array:
        kernel: Any = inductor.remainder if inductor.generates_code_for(x) else torch.remainder
        return kernel(x, divisor)

    def _may_trap(self, x: Array, divisor: Any) -> bool:
        """Return whether the minimum integer may be divided by -1, which can raise SIGFPE."""
        dtype = self.dtype_of(x)
        is_wide = dtype.kind == INT and dtype.bits >= 32
        return is_wide and (isinstance(divisor, torch.Tensor) or divisor == -1)

    def clamp(self, x: Array, low: Array | None, high: Array | None) -> Array:
        for operand in (x, low, high):
            if (
                operand is not None
                and type(operand) not in SCALAR_KINDS
                and self.tracks_gradient(operand)
            ):
                return NotImplemented  # PyTorch's own gradient varies by release
        return torch.clamp(x, low, high)

    def relu(self, x: Array) -> Array:
        return torch.relu(x)

    def sigmoid(self, x: Array) -> Array:
        return torch.sigmoid(x)

    def silu(self, x: Array) -> Array:
        return functional.silu(x)

    def gelu(self, x: Array, approximate: bool) -> Array:
        if not approximate:
            return functional.gelu(x)
        if not self.tracks_gradient(x):
            return functional.gelu(x, approximate="tanh")
        # The native gradient is NaN where the square of `x` overflows.
        if self.is_cheap_to_read(x) and torch.linalg.vector_norm(x.detach()) < 2.0**40:
            return functional.gelu(x, approximate="tanh")
        return torch.where(x > 16, x, functional.gelu(x.clamp(-16, 16), approximate="tanh"))

    def softplus(self, x: Array, beta: float, threshold: float) -> Array:
        # The native kernel computes `exp` of every value up to `threshold`.
        return functional.softplus(x, beta, threshold) if abs(threshold) <= 80 else NotImplemented

    def leaky_relu(self, x: Array, negative_slope: float) -> Array:
        return functional.leaky_relu(x, negative_slope)

    def elu(self, x: Array, alpha: float) -> Array:
        return functional.elu(x, alpha)

    def erf(self, x: Array) -> Array:
        return inductor.erf(x) if inductor.generates_code_for(x) else torch.erf(x)

    def nan_to_num(self, x: Array, nan: Scalar, posinf: Scalar, neginf: Scalar) -> Array:
        if x.dtype.is_complex:
            parts = [nan_to_num(self, part, nan, posinf, neginf) for part in (x.real, x.imag)]
            return torch.complex(*parts)
        return torch.nan_to_num(x, nan, posinf, neginf)  # type: ignore[arg-type]
