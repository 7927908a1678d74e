"""The ways in which a function override divides the work between native function and rule."""

from typing import Any

import numpy as np

from tensorops import names
from tensorops.dtypes import BOOL, COMPLEX, FLOAT, INT, UINT8, DType
from tensorops.kernels import unwrap
from tensorops.kernels.basics import broadcast_like
from tensorops.masked import MaskedTensor
from tensorops.masked.advice import SELECT_VALID
from tensorops_array_api.function_overrides.base import (
    Arguments,
    FunctionOverride,
    NativeCall,
    Rule,
    is_tensor,
)


class Computed(FunctionOverride):
    """The rule computes the result, in the dtype that the native function returns.

    With `promotes=False` the operands keep their dtypes, as for `argmax`. With
    `probes_floats=False`, operands of one floating dtype go straight to the rule.
    """

    def __init__(
        self,
        rule: Rule | None = None,
        *,
        promotes: bool = True,
        probes_floats: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(rule, **options)
        self.promotes, self.probes_floats = promotes, probes_floats

    def compute_result(self, call: NativeCall, arguments: Arguments) -> Any:
        try:
            return self._compute_in_native_dtype(call, arguments)
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            failure = error
        if call.is_native_backend:  # if the call is invalid natively, raise the native error
            call.run(self.map_tensors(arguments, unwrap, unwrap))
        raise failure

    def _compute_in_native_dtype(self, call: NativeCall, arguments: Arguments) -> Any:
        ops, kernels = call.ops, call.ops.kernels
        if not self.probes_floats:
            operands = [x for key, x in arguments.items() if key in self.operands and x is not None]
            dtypes = [kernels.dtype_of(unwrap(x)) if is_tensor(x) else UINT8 for x in operands]
            if all([dtype is dtypes[0] and dtype.kind == FLOAT for dtype in dtypes]):
                return self.apply_rule(call, arguments)
        probed = self._run_probe(call, arguments)
        if not hasattr(probed, "dtype"):  # values and indices, which keep their dtypes
            return self.apply_rule(call, arguments)
        dtype = call.native_ops.kernels.dtype_info_by_native.get(probed.dtype)
        if dtype is None:
            return None

        def cast_tensor(x: Any) -> Any:
            own_dtype = kernels.dtype_of(unwrap(x))
            drops_imaginary_part = own_dtype.kind == COMPLEX != dtype.kind
            if own_dtype is dtype or drops_imaginary_part or not ops.supports(dtype.name):
                return x
            return ops.astype(x, dtype.name)

        if self.promotes and dtype.kind != BOOL:
            arguments = self.map_tensors(arguments, cast_tensor)
        result = self.apply_rule(call, arguments)
        if result is None or kernels.dtype_of(unwrap(result)).kind > dtype.kind:
            return None  # as for `mean(dtype=int)`, whose rounding the op cannot reproduce
        return cast_tensor(result)

    def _run_probe(self, call: NativeCall, arguments: Arguments) -> Any:
        """Return the native result for operands of ones, with at most 2 elements per axis."""
        kernels = call.ops.kernels

        def make_dummy(x: Any) -> Any:
            values = unwrap(x)
            shape = tuple([2 if size >= 2 else 1 if size else 0 for size in values.shape])
            device = kernels.device_of(values) if call.is_native_backend else None
            return call.native_ops.kernels.full(shape, 1, kernels.dtype_of(values), device)

        dummies = self.map_tensors(arguments, make_dummy, make_dummy)
        for key in ("k", "correction", "ddof"):  # these are limited by the size of an axis
            if type(dummies.get(key)) in (int, float) and dummies[key] > 0:
                dummies[key] = 0
        return call.run(dummies)


class Elementwise(Computed):
    """The native function computes every element, and is valid where all operands are.

    `fill_value` replaces masked-out elements that could put NaN in a gradient; it is None if the
    backward pass multiplies by no operand. With `checks_integers`, it is 1 for a masked-out
    integer divisor or exponent.
    """

    def __init__(
        self,
        rule: Rule | None = None,
        *,
        fill_value: float | None = 0.5,
        checks_integers: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(rule, **options)
        self.fill_value, self.checks_integers = fill_value, checks_integers

    def accepts_parameter(self, call: NativeCall, name: str) -> bool:
        if call.is_native_backend:
            return name not in self.unsupported
        return super().accepts_parameter(call, name)

    def compute_result(self, call: NativeCall, arguments: Arguments) -> Any:
        if not call.is_native_backend:
            return super().compute_result(call, arguments)
        masked = [x for x in arguments.values() if isinstance(x, MaskedTensor)]
        if not masked:
            return None
        valid, axis_names = masked[0]._valid, masked[0]._names
        for x in masked[1:]:
            valid = valid if valid is x._valid else valid & x._valid
            axis_names = names.merge(self.name, axis_names, x._names)
        result = call.run(self._sanitize_operands(call, arguments, valid))

        def wrap_values(values: Any) -> Any:
            if values.dtype not in call.ops.kernels.dtype_info_by_native:
                raise self.make_error(f"a result of dtype {values.dtype}", SELECT_VALID)
            added = values.ndim - valid.ndim
            mask = valid.reshape((1,) * added + tuple(valid.shape)) if added else valid
            padded = axis_names and names.pad(axis_names, values.ndim)
            return masked[0]._wrap(values, mask, padded)

        return _map_results(wrap_values, result)

    def _sanitize_operands(self, call: NativeCall, arguments: Arguments, valid: Any) -> Arguments:
        """Return plain arguments whose masked-out elements cause no error and no NaN gradient."""
        kernels, plain = call.ops.kernels, self.map_tensors(arguments, unwrap)
        keys = [key for key in plain if key in self.operands and is_tensor(plain[key])]
        for key in keys if self.checks_integers else ():
            x = plain[key]
            if key != self.operands[0] and kernels.dtype_of(x).kind <= INT:
                if x.ndim:
                    plain[key] = kernels.fill(x, valid, 1)
                elif isinstance(arguments[key], MaskedTensor):
                    plain[key] = kernels.fill(x, arguments[key]._valid, 1)
        if self.fill_value is None or not any([kernels.tracks_gradient(plain[k]) for k in keys]):
            return plain
        for key in keys:
            x = plain[key]
            if kernels.dtype_of(x).kind < FLOAT:
                continue
            if not x.ndim and valid.ndim:  # broadcasting it would raise its rank in promotion
                x = kernels.cast(x, self._get_scalar_dtype(call, arguments, x))
            if isinstance(arguments[key], MaskedTensor) or kernels.tracks_gradient(x):
                plain[key] = kernels.fill(x, valid, self.fill_value)
        return plain

    def _get_scalar_dtype(self, call: NativeCall, arguments: Arguments, x: Any) -> DType:
        """Return the dtype in which the native function computes with the 0-d operand `x`."""
        result: DType = call.ops.kernels.dtype_of(self._run_probe(call, arguments))
        own_dtype: DType = call.ops.kernels.dtype_of(x)
        return result if result.kind >= own_dtype.kind else own_dtype


class Structural(Computed):
    """The native function moves the values, and the rule moves the mask, which stays compact.

    Without a rule, the native function moves the mask too, at its full shape. Set `promotes` if
    several operands are promoted to one dtype.
    """

    def __init__(self, rule: Rule | None = None, *, promotes: bool = False, **options: Any) -> None:
        super().__init__(rule, promotes=promotes, **options)

    def compute_result(self, call: NativeCall, arguments: Arguments) -> Any:
        if not call.is_native_backend:
            compute = super().compute_result if self.promotes else self.apply_rule
            return compute(call, arguments)
        result = call.run(self.map_tensors(arguments, unwrap, _fill_index))
        masked = self.move_masks(call, arguments)
        if masked is None:
            return None
        return _map_results(lambda values, x: x._with_values(values), result, masked)

    def move_masks(self, call: NativeCall, arguments: Arguments) -> Any:
        """Return masked tensors that have the masks of the results, and arbitrary values."""
        kernels = call.ops.kernels

        def make_dummy(x: Any) -> Any:
            zeros = broadcast_like(kernels, kernels.make_scalar(0, UINT8, unwrap(x)), unwrap(x))
            return x._with_values(zeros) if isinstance(x, MaskedTensor) else zeros

        if self.rule is not None:
            dummies = self.map_tensors(arguments, make_dummy)
            for key in self.operands:
                if isinstance(dummies.get(key), (int, float, complex, np.generic)):
                    dummies[key] = 0
            return self.apply_rule(call, dummies)

        def get_mask(x: Any) -> Any:
            return MaskedTensor(x)._broadcast_mask()

        masks = call.run(self.map_tensors(arguments, get_mask))
        return _map_results(lambda mask: MaskedTensor(mask, valid=mask), masks)


class Indexing(Structural):
    """Like `Structural`, with no dummy values: an index may read little of a large operand."""

    def move_masks(self, call: NativeCall, arguments: Arguments) -> Any:
        return self.apply_rule(call, arguments)


def _fill_index(index: Any) -> Any:
    return index.filled(0) if isinstance(index, MaskedTensor) else index


def _map_results(function: Rule, result: Any, *others: Any) -> Any:
    if isinstance(result, (list, tuple)):
        return type(result)([function(*items) for items in zip(result, *others, strict=True)])
    return function(result, *others)
