"""Row-major views of flat storage: sub-tensors that share memory, and packed parameters."""

from tensorops.strided.buffer import Buffer
from tensorops.strided.layout import Layout
from tensorops.strided.packing import pack, unpack

__all__ = ["Buffer", "Layout", "pack", "unpack"]
