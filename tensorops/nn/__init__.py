"""Modules: immutable trees of parameters, and layers that match those of `torch.nn`."""

from tensorops.nn.attention import MultiheadAttention
from tensorops.nn.convolution import Conv1d, Conv2d
from tensorops.nn.layers import Dropout, Embedding, Linear
from tensorops.nn.module import Module, buffer, get_parameter_mask
from tensorops.nn.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from tensorops.nn.recurrent import GRU, LSTM
from tensorops.nn.updates import collect_updates

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiheadAttention",
    "RMSNorm",
    "buffer",
    "collect_updates",
    "get_parameter_mask",
]
