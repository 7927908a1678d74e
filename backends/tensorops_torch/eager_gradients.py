"""`grad` by plain autograd. Unlike `torch.func.grad`, it leaves the fused kernels enabled."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from tensorops.kernels import Array
from tensorops.kernels.runtime import suspend_donation
from tensorops_torch.private_api import COMPILED_BACKWARD_NAME


def differentiate(
    function: Callable[[list[Array]], tuple[Array, list[Array]]], inputs: list[Array]
) -> tuple[list[Array], list[Array]] | None:
    """Like the kernel `value_and_grad`. It returns None where only `torch.func` has the answer.

    A result stays in the caller's graph only if it depends on a tensor that requires a gradient
    there: one of `inputs`, or one that `function` captures.
    """
    is_recording = torch.is_grad_enabled()
    with torch.enable_grad(), suspend_donation():
        # Each is a new graph node, so that a tensor that is also captured is not counted twice.
        variables = [
            x.view_as(x) if is_recording and x.requires_grad else x.detach().requires_grad_()
            for x in inputs
        ]
        try:
            objective, extra = function(variables)
        except RuntimeError as error:
            if "Inference tensors cannot be saved" in str(error):  # it captures one
                return None
            raise
    graph = _Graph(variables, is_recording)
    create_graph = graph.is_attached(objective)
    if create_graph and graph.has_compiled_node:  # which has no second derivative
        return None
    extra = [x if graph.is_attached(x) else x.detach() for x in extra]
    if not objective.requires_grad:
        return extra, [torch.zeros_like(x) for x in inputs]
    gradients = torch.autograd.grad(
        objective,
        variables,
        create_graph=create_graph,
        retain_graph=create_graph or any([x.requires_grad for x in extra]),
        materialize_grads=True,
    )
    return extra, [x if graph.is_attached(x) else x.detach() for x in gradients]


class _Graph:
    """Finds the tensors that the caller's graph needs, in one visit per autograd node."""

    def __init__(self, variables: Sequence[Array], is_recording: bool) -> None:
        self.is_recording, self.has_compiled_node = is_recording, False
        self.is_attached_by_node: dict[Any, bool] = {None: False}
        for x in variables if is_recording else ():
            self.is_attached_by_node[get_gradient_edge(x).node] = not x.is_leaf

    def is_attached(self, x: Array) -> bool:
        """Return whether `x` depends on a tensor that requires a gradient outside this call."""
        if not (self.is_recording and x.requires_grad):
            return False
        known, root = self.is_attached_by_node, get_gradient_edge(x).node
        pending: list[tuple[Any, list[Any] | None]] = [(root, None)]
        while pending:
            node, parents = pending.pop()
            if parents is not None:  # a node without parents is a leaf of the caller's graph
                known[node] = not parents or any([known[parent] for parent in parents])
            elif node not in known:
                self.has_compiled_node |= node.name() == COMPILED_BACKWARD_NAME
                parents = [parent for parent, _ in node.next_functions]
                pending += [(node, parents), *[(parent, None) for parent in parents]]
        return known[root]
