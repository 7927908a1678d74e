"""Each line marked as an error must be one to mypy and to pyright, and no other line."""

import jax
import torch

from tensorops import MaskedTensor, Ops, nn
from tensorops.kernels import Kernels, MaskedKernels, Primitives, mask_rule
from tensorops.ops.softmax import softmax


def mistakes(ops: Ops[torch.Tensor], x: torch.Tensor, masked: MaskedTensor[torch.Tensor]) -> None:
    ops.softmax(x, axis=1)
    ops.sofmax(x)  # error
    ops.softmax(x, dim=1)  # error
    ops.softmax(x, 1)  # error
    ops.sum(x, keepdim=True)  # error
    ops.sum(x, axis="time")  # error
    ops.add(x)  # error
    ops.add(x, x, donat=True)  # error
    ops.maximum(x, x, donate=True)  # error
    ops.exp(None)  # error
    ops.gather(x, x, axis=0, mode="clip")
    ops.gather(x, x, axis=0, mode="wrap")  # error
    ops.gather(x, x, axes=0)  # error
    ops.scatter(x, x, x)  # error
    ops.scatter(x, x, x, axis=0, reduce="sum")  # error
    ops.concat([x, x], dim=0)  # error
    ops.random_normal((2, 2))  # error
    ops.zeros(2, dtype=ops.float23)  # error
    ops.zeros(2).block_until_ready()  # error
    MaskedTensor(x, mask=x)  # error
    masked.mean(dim=0)  # error
    print(masked.mask)  # error
    masked.filled().backward()
    masked.sum().backward()  # error
    ops.index_select(x, masked, axis=0).backward()  # error


def drops_the_mask(ops: Ops[torch.Tensor], x: MaskedTensor[torch.Tensor]) -> torch.Tensor:
    return ops.mean(x)  # error


def mixes_backends(x: MaskedTensor[torch.Tensor]) -> jax.Array:
    return x.filled()  # error


def miscalls_kernels(k: Primitives, plain: Kernels, masked: MaskedKernels, x: torch.Tensor) -> None:
    k.reshape(x, (2, 3))
    k.rehsape(x, (2, 3))  # error
    k.reshape(x, 6)  # error
    k.tracks_gradient(x)  # error
    plain.maximum(x)  # error
    plain.maximun(x, x)  # error
    masked.max(x, axis=(0,))
    masked.max(x, axis=0)  # error
    masked.mxa(x, axis=(0,))  # error
    softmax(masked, x, 0)
    softmax(plain, x)  # error
    softmax(plain, x, (0,))  # error
    softmax(x, 0, 0)  # error
    mask_rule(softmax)(rule_without_an_axis)  # error


def rule_without_an_axis(m: MaskedKernels, x: torch.Tensor) -> torch.Tensor:
    return x


class Network(nn.Module):
    layer: nn.Linear
    offset: torch.Tensor = nn.buffer()
    scale: float = 1.0

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x) * self.scale + self.offset


def misuses_modules(x: torch.Tensor, masked: MaskedTensor[torch.Tensor]) -> torch.Tensor:
    network = Network(nn.Linear(1, 1, seed=0), x).to("torch").eval()
    Network(nn.Dropout(), x)  # error
    Network(network.layer)  # error
    nn.Linear(1, 1)  # error
    nn.Conv1d(1, 2, 3, padding="same", seed=0)(x).relu()
    nn.Conv2d(1, 2, 3, strides=2, seed=0)  # error
    network.layr(x)  # error
    network(masked)  # error
    nn.collect_updates(Network.__call__)(network, x)[1].layer(masked).filled()
    nn.collect_updates(Network.__call__)(network)  # error
    return network.layer(masked)  # error
