"""The errors that tensorops raises, the same on every backend."""


class TensorOpsError(Exception):
    """The base of every error class that tensorops defines."""


class ShapeError(TensorOpsError, ValueError):
    """Shapes, ranks or axis names are invalid for the op, or incompatible with each other."""


class AxisError(ShapeError, IndexError):
    """An axis is out of range, unknown or repeated."""


class DTypeError(TensorOpsError, TypeError):
    """A dtype or an argument's type is invalid for the op."""


class BackendError(TensorOpsError, TypeError):
    """A backend or device is unknown, or operands belong to different ones."""


class MaskError(TensorOpsError, ValueError):
    """A mask is malformed, or a call would have to drop it."""


class UnsupportedError(TensorOpsError, NotImplementedError):
    """The backend does not support the requested operation."""
