"""Masking, as a transformation of a backend's kernels."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate

from tensorops import names, shapes
from tensorops.dtypes import BOOLEAN, DType, Scalar
from tensorops.kernels.base import Kernels
from tensorops.kernels.decompositions import Decomposition
from tensorops.kernels.masked_base import MaskedTensorBase, unwrap
from tensorops.kernels.standard import Array
from tensorops.names import Names

if TYPE_CHECKING:
    from tensorops.kernels.primitives import Primitives as Interface
else:  # no default is inherited, so a kernel without a mask rule fails and cannot leak
    Interface = object


class MaskedKernels(Interface):
    """The kernels for masked operands, which `mask_rule` adds. Other operands may be plain.

    Every rule keeps two invariants. A masked-out value affects no valid element, error or
    warning. And its gradient is exactly 0, given that this holds for the result.
    """

    plain: Kernels

    def __init__(self, plain: Kernels) -> None:
        self.plain, self.dtype_info_by_native = plain, plain.dtype_info_by_native
        self.wrap = MaskedTensorBase._concrete_class._wrap

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"the masked kernels have no attribute {name!r}; call it on k.plain, or declare "
                "its rule with mask_rule or derive_mask_rule"
            )

    def dtype_of(self, x: Array) -> DType:
        """Return the `DType` of `x`."""
        return self.dtype_info_by_native[x.dtype]

    def get_parts(self, x: Array) -> tuple[Array, Array]:
        """Return the values and the compact mask, which is all true for a plain tensor."""
        if isinstance(x, MaskedTensorBase):
            return x._values, x._valid
        return x, self.make_uniform_mask(x, True)

    def make_uniform_mask(self, values: Array, valid: bool) -> Array:
        """Return a mask of size 1 on every axis of `values`, filled with `valid`."""
        k = self.plain
        return k.full((1,) * values.ndim, valid, BOOLEAN, k.device_of(values))

    def match_rank(self, valid: Array, ndim: int) -> Array:
        """Return a mask with leading axes added, as broadcasting adds them."""
        if valid.ndim == ndim:
            return valid
        return self.plain.reshape(valid, (1,) * (ndim - valid.ndim) + tuple(valid.shape))

    def broadcast_mask(self, valid: Array, axis: int, size: int) -> Array:
        """Broadcast `valid` to `size` along `axis`."""
        return self.plain.broadcast_to(valid, shapes.replace_axis(valid.shape, axis, size))

    def filled(self, x: Array, value: Scalar) -> Array:
        """Return a plain tensor with `value` at the masked-out elements."""
        return self.plain.fill(x._values, x._valid, value) if isinstance(x, MaskedTensorBase) else x

    def unwrap_operands(self, op: str, operands: Sequence[Any]) -> tuple[list[Any], Array, Names]:
        """Return the plain operands, where all of them are valid, and the result's names."""
        values, valid, axis_names = [], None, None
        for x in operands:
            if isinstance(x, MaskedTensorBase):
                values.append(x._values)
                is_new = valid is not None and valid is not x._valid
                valid = self.plain.bitwise_and(valid, x._valid) if is_new else x._valid
                if x._names is not None:
                    axis_names = names.merge(op, axis_names, x._names)
            else:
                values.append(x)
        return values, valid, axis_names

    def wrap_result(self, values: Array, valid: Array, axis_names: Names) -> Array:
        """Return a masked tensor of parts that broadcasting has left with different ranks."""
        ndim = values.ndim
        if valid.ndim != ndim:
            valid = self.match_rank(valid, ndim)
        return self.wrap(values, valid, axis_names and names.pad(axis_names, ndim))

    def masks_whole_rows(self, x: Array, *plain: Array) -> bool:
        """Return whether `x` has a mask that is constant in each row, and `plain` has no mask."""
        if not isinstance(x, MaskedTensorBase) or any(
            [isinstance(operand, MaskedTensorBase) for operand in plain]
        ):
            return False
        return bool(x._valid.shape[-1] == 1 and x._values.shape[-1] != 0)

    def zero_masked_rows(self, x: Array, *others: Array | None) -> Array:
        """Return the values of `x`, for a kernel whose forward pass treats rows independently."""
        tensors = [unwrap(operand) for operand in (x, *others) if operand is not None]
        if any([self.plain.tracks_gradient(operand) for operand in tensors]):
            return self.filled(x, 0)
        return tensors[0]


def mask_rule[**P, R](
    kernel: Callable[Concatenate[Any, P], R],
) -> Callable[[Callable[Concatenate[MaskedKernels, P], R]], None]:
    """Return a decorator that registers the masked form of a primitive or a decomposition."""
    name = kernel.__name__
    if not hasattr(Kernels, name) or name in vars(MaskedKernels):
        raise TypeError(f"{name} is not a kernel, or already has a mask rule")
    return lambda rule: setattr(MaskedKernels, name, rule)


def derive_mask_rule(kernel: Decomposition[..., Any]) -> None:
    """Declare that the function of `kernel` is also right, step by step, on masked kernels.

    Annotate its first parameter as `Primitives`, and call only kernels that have mask rules.
    """
    mask_rule(kernel.default)(kernel.default)  # type: ignore[arg-type]
