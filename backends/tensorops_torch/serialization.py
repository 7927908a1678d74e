"""The classes that `torch.load` may rebuild with its default, `weights_only=True`."""

import numpy as np
import torch

from tensorops.dispatch import get_ops
from tensorops.labeled import Labels, TensorBlock, TensorMap
from tensorops.masked import MaskedTensor
from tensorops.strided import Buffer, Layout
from tensorops.strided.buffer import _Storage

_CLASSES = [MaskedTensor, Labels, TensorBlock, TensorMap, Buffer, Layout, _Storage]
# `Labels` holds an int64 array, and a `Buffer` holds its `Ops`, which `get_ops` restores by name.
_ARRAY_GLOBALS = [np.empty(0).__reduce__()[0], np.ndarray, np.dtype, np.dtypes.Int64DType]

torch.serialization.add_safe_globals([*_CLASSES, *_ARRAY_GLOBALS, get_ops])  # type: ignore[list-item]
