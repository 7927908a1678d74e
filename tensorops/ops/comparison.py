"""Comparisons, logic and predicates."""

from typing import Any

from tensorops import shapes
from tensorops.dtypes import ANY, LOGICAL, ORDERED, ORDERED_AS_FLOAT, SCALAR_KINDS
from tensorops.kernels import Array, unwrap
from tensorops.ops.elementwise import ElementwiseBase, elementwise, elementwise_spec
from tensorops.ops.exact_promotion import DOWN, NEITHER, UP, promote_exactly
from tensorops.protocols import Operand, T, X, binary


class ComparisonOps(ElementwiseBase[T]):
    """Comparisons, logic and predicates. Integers are compared exactly, also with floats.

    Operands are tensors, Python numbers or lists, and broadcast. Results are bool, and valid where
    all operands are. Shapes that do not broadcast raise `ShapeError`, and ordering complex numbers
    raises `DTypeError`.
    """

    _family = "comparison"

    def _compare(self, op: str, x1: Any, x2: Any, direction: int) -> Array:
        native = None if type(x1) in SCALAR_KINDS else getattr(x1, "dtype", None)
        if type(x2) in SCALAR_KINDS:
            is_tensor = type(unwrap(x1)) in self._fast_path_types
            is_exact = is_tensor and self._is_weak_scalar(x2, native)
        else:
            is_exact = native is not None and native is getattr(x2, "dtype", None)
        if is_exact:  # ordinary promotion rounds neither operand
            return self._apply_binary(op, x1, x2)
        with self.kernels.enable_64_bits():
            k, a, b = promote_exactly(self, op, x1, x2, direction)
            shapes.broadcast(op, a.shape, b.shape)
            return elementwise(k, op, a, b)

    @binary
    @elementwise_spec(ANY, takes_scalar=True, safe_value=None)
    def equal(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 == x2`.

        Args:
            x1: The left operand.
            x2: The right operand.
        """
        return self._compare("equal", x1, x2, NEITHER)

    @binary
    @elementwise_spec(ANY, takes_scalar=True, safe_value=None)
    def not_equal(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 != x2`.

        Args:
            x1: The left operand.
            x2: The right operand.
        """
        return self._compare("not_equal", x1, x2, NEITHER)

    @binary
    @elementwise_spec(ORDERED, takes_scalar=True, safe_value=None)
    def less(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 < x2`.

        Args:
            x1: The left operand.
            x2: The right operand.

        >>> ops.less(ops.asarray([100], dtype="int8"), 300).tolist()
        [True]
        """
        return self._compare("less", x1, x2, DOWN)

    @binary
    @elementwise_spec(ORDERED, takes_scalar=True, safe_value=None)
    def less_equal(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 <= x2`.

        Args:
            x1: The left operand.
            x2: The right operand.
        """
        return self._compare("less_equal", x1, x2, UP)

    @binary
    @elementwise_spec(ORDERED, takes_scalar=True, safe_value=None)
    def greater(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 > x2`.

        Args:
            x1: The left operand.
            x2: The right operand.
        """
        return self._compare("greater", x1, x2, UP)

    @binary
    @elementwise_spec(ORDERED, takes_scalar=True, safe_value=None)
    def greater_equal(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 >= x2`.

        Args:
            x1: The left operand.
            x2: The right operand.
        """
        return self._compare("greater_equal", x1, x2, DOWN)

    @elementwise_spec(LOGICAL)
    def logical_not(self, x: X, /) -> X:
        """Return whether each element is zero.

        Args:
            x: A tensor of any dtype.
        """
        return self._apply_unary("logical_not", x)

    @binary
    @elementwise_spec(LOGICAL)
    def logical_and(self, x1: Operand, x2: Operand, /) -> Any:
        """Return whether both operands are nonzero, elementwise.

        Args:
            x1: The left operand.
            x2: The right operand.
        """
        return self._apply_binary("logical_and", x1, x2)

    @binary
    @elementwise_spec(LOGICAL)
    def logical_or(self, x1: Operand, x2: Operand, /) -> Any:
        """Return whether either operand is nonzero, elementwise.

        Args:
            x1: The left operand.
            x2: The right operand.
        """
        return self._apply_binary("logical_or", x1, x2)

    @binary
    @elementwise_spec(LOGICAL)
    def logical_xor(self, x1: Operand, x2: Operand, /) -> Any:
        """Return whether exactly one operand is nonzero, elementwise.

        Args:
            x1: The left operand.
            x2: The right operand.
        """
        return self._apply_binary("logical_xor", x1, x2)

    @elementwise_spec(ANY, safe_value=None)
    def isnan(self, x: X, /) -> X:
        """Return whether each element is NaN.

        Args:
            x: A tensor of any dtype.
        """
        return self._apply_float_op("isnan", x, False)

    @elementwise_spec(ANY, safe_value=None)
    def isinf(self, x: X, /) -> X:
        """Return whether each element is infinite.

        Args:
            x: A tensor of any dtype.
        """
        return self._apply_float_op("isinf", x, False)

    @elementwise_spec(ANY, safe_value=None)
    def isfinite(self, x: X, /) -> X:
        """Return whether each element is neither NaN nor infinite.

        Args:
            x: A tensor of any dtype.
        """
        return self._apply_float_op("isfinite", x, True)

    @elementwise_spec(ORDERED_AS_FLOAT, safe_value=None)
    def signbit(self, x: X, /) -> X:
        """Return whether the sign bit of each element is set, as it is for -0.0.

        Args:
            x: A tensor that is not complex.
        """
        return self._apply_unary("signbit", x)
