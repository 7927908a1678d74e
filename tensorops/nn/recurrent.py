"""Recurrent layers. They skip masked-out steps in both directions."""

from typing import Any, ClassVar

from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, ShapeError
from tensorops.masked import MaskedTensor
from tensorops.nn.construction import Initializer, as_bounded, as_count, as_input
from tensorops.nn.layers import needs_dropout
from tensorops.nn.module import Module
from tensorops.ops import Ops
from tensorops.protocols import AnyTensor, Operand, X

_State = tuple[Any, ...]


class _Recurrent(Module):
    """A stack of recurrent layers, whose parameters are attributes such as `weight_ih_l0`."""

    _gate_count: ClassVar[int]

    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    batch_first: bool
    dropout: float
    bidirectional: bool
    proj_size: int
    weight_ih_l0: Any

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        proj_size: int,
        seed: Operand,
    ) -> None:
        layer = type(self).__name__
        self.input_size = as_count(layer, "input_size", input_size)
        self.hidden_size = as_count(layer, "hidden_size", hidden_size)
        self.num_layers = as_count(layer, "num_layers", num_layers)
        self.bias, self.batch_first = bool(bias), bool(batch_first)
        self.dropout = as_bounded(layer, "dropout", dropout, 1)
        self.bidirectional = bool(bidirectional)
        self.proj_size = as_count(layer, "proj_size", proj_size, 0)
        if self.proj_size >= self.hidden_size:
            raise ShapeError(
                f"{layer}: proj_size={proj_size} must be below hidden_size={hidden_size}"
            )
        initializer, width = Initializer(seed), self.proj_size or self.hidden_size
        bound = self.hidden_size**-0.5
        gate_size, source_size = self._gate_count * self.hidden_size, self.input_size
        for index in range(self.num_layers):
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (gate_size, source_size),
                "weight_hh": (gate_size, width),
            }
            if bias:
                shapes |= {"bias_ih": (gate_size,), "bias_hh": (gate_size,)}
            if proj_size:
                shapes["weight_hr"] = (width, self.hidden_size)
            for suffix in self._list_suffixes(index):
                for name, shape in shapes.items():
                    setattr(self, name + suffix, initializer.draw_uniform(shape, bound))
            source_size = width * (1 + self.bidirectional)

    def _needs_seed(self) -> bool:
        return self.dropout > 0

    def _list_suffixes(self, index: int) -> list[str]:
        """Return the suffix of the parameter names for each direction of one layer."""
        return [f"_l{index}", f"_l{index}_reverse"][: 1 + self.bidirectional]

    def _compute_state(
        self, ops: Ops[Any], state: _State, from_input: Any, from_hidden: Any, suffix: str
    ) -> _State:
        """Return the state after one step, given the two linear terms of its gates."""
        raise NotImplementedError

    def _run_layers(
        self, x: Any, initial: _State | None, state_sizes: tuple[int, ...], seed: Operand | None
    ) -> tuple[Any, _State]:
        """Return the last layer's output at each step, and the final states of all layers."""
        layer, weight = type(self).__name__, self.weight_ih_l0
        ops, x = get_ops(weight), as_input(layer, x, weight)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{layer}: x must have 2 or 3 axes, the last of input_size={self.input_size}, "
                f"got shape {tuple(x.shape)}"
            )
        time_axis = 1 if self.batch_first and x.ndim == 3 else 0
        x = ops.swapaxes(x, 0, time_axis)
        leading_shape = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1])
        if initial is not None:
            initial = tuple([as_input(layer, part, weight) for part in initial])
            expected = [(*leading_shape, size) for size in state_sizes]
            given = [tuple(part.shape) for part in initial]
            if given != expected:
                raise ShapeError(f"{layer}: hx must have shapes {expected}, got {given}")
        seeds: Any = None
        if self.num_layers > 1 and needs_dropout(self, self.dropout, seed):
            assert seed is not None
            seeds = ops.split_seed(seed, self.num_layers)
        valid = ops.any(x.valid, axis=-1, keepdims=True) if isinstance(x, MaskedTensor) else None

        finals: list[_State] = []
        for index in range(self.num_layers):
            if index and seeds is not None:
                x = ops.dropout(x, self.dropout, seed=seeds[index])
            outputs = []
            for suffix in self._list_suffixes(index):
                start = None if initial is None else [part[len(finals)] for part in initial]
                final, output = self._scan_direction(ops, x, valid, start, state_sizes, suffix)
                finals.append(final)
                outputs.append(output)
            x = ops.concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        result = ops.swapaxes(x if valid is None else MaskedTensor(x, valid=valid), 0, time_axis)
        return result, tuple([ops.stack(list(parts)) for parts in zip(*finals, strict=True)])

    def _scan_direction(
        self,
        ops: Ops[Any],
        x: Any,
        valid: Any,
        start: list[Any] | None,
        state_sizes: tuple[int, ...],
        suffix: str,
    ) -> tuple[_State, Any]:
        """Run one direction of one layer along axis 0. The state stays where `valid` is false."""
        weight_hh, bias_hh = (
            getattr(self, "weight_hh" + suffix),
            getattr(self, "bias_hh" + suffix, None),
        )
        terms = ops.linear(
            x, getattr(self, "weight_ih" + suffix), getattr(self, "bias_ih" + suffix, None)
        )
        # Plain tensors make each step faster than masked ones would.
        terms = terms.filled(0) if isinstance(terms, MaskedTensor) else terms
        if start is None:
            device = ops.device_of(terms)
            start = [
                ops.zeros((*x.shape[1:-1], size), dtype=terms.dtype, device=device)
                for size in state_sizes
            ]
        dtype = ops.result_type(terms.dtype, *[part.dtype for part in start])

        def step(state: _State, inputs: Any) -> Any:
            from_input, is_valid = inputs
            from_hidden = ops.linear(state[0], weight_hh, bias_hh)
            new = self._compute_state(ops, state, from_input, from_hidden, suffix)
            if is_valid is not None:
                new = tuple([ops.where(is_valid, a, b) for a, b in zip(new, state, strict=True)])
            return new, new[0]

        state = tuple([ops.astype(ops.filled(part), dtype, copy=False) for part in start])
        return ops.scan(step, state, (terms, valid), reverse=suffix.endswith("_reverse"))


class GRU(_Recurrent):
    """A stack of gated recurrent units.

    Args:
        input_size: The size of the last axis of the input.
        hidden_size: The size of the state.
        num_layers: The number of layers.
        bias: Whether the gates have biases.
        batch_first: Whether the batch axis precedes the time axis. PyTorch's default is False.
        dropout: The probability of dropping an element between two layers in training.
        bidirectional: Whether each layer also runs from the last step to the first.
        seed: The seed of the initial parameters.
    """

    _gate_count = 3

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        seed: Operand,
    ) -> None:
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, seed
        )

    def __call__(
        self, x: X, hx: AnyTensor | None = None, *, seed: Operand | None = None
    ) -> tuple[X, Any]:
        """Return the output, of shape (batch, time, directions * hidden_size), and the last state.

        The output is masked out at the masked-out steps. The last state is a plain tensor of the
        shape of `hx`, which holds each item's state after its last valid step.

        Args:
            x: The input, of shape (batch, time, input_size). The batch axis is optional.
            hx: The first state, of shape (num_layers * directions, batch, hidden_size). It is 0 by
                default, and where it is masked out.
            seed: The seed of the dropout.

        Raises:
            ShapeError: If `x` or `hx` has another shape.
            ValueError: If there is dropout and `seed` is None.
        """
        output, state = self._run_layers(
            x, None if hx is None else (hx,), (self.hidden_size,), seed
        )
        return output, state[0]

    def _compute_state(
        self, ops: Ops[Any], state: _State, from_input: Any, from_hidden: Any, suffix: str
    ) -> _State:
        size = self.hidden_size
        gates = ops.sigmoid(ops.add(from_input[..., : 2 * size], from_hidden[..., : 2 * size]))
        reset, update = gates[..., :size], gates[..., size:]
        candidate = ops.tanh(
            ops.add(from_input[..., 2 * size :], reset * from_hidden[..., 2 * size :])
        )
        return (candidate + update * (state[0] - candidate),)


class LSTM(_Recurrent):
    """A stack of long short-term memory layers.

    Args:
        input_size: The size of the last axis of the input.
        hidden_size: The size of the cell state.
        num_layers: The number of layers.
        bias: Whether the gates have biases.
        batch_first: Whether the batch axis precedes the time axis. PyTorch's default is False.
        dropout: The probability of dropping an element between two layers in training.
        bidirectional: Whether each layer also runs from the last step to the first.
        proj_size: The size to project the hidden state to, below `hidden_size`; 0 for none.
        seed: The seed of the initial parameters.
    """

    _gate_count = 4

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        seed: Operand,
    ) -> None:
        options = bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(input_size, hidden_size, num_layers, *options, seed)

    def __call__(
        self, x: X, hx: tuple[AnyTensor, AnyTensor] | None = None, *, seed: Operand | None = None
    ) -> tuple[X, tuple[Any, Any]]:
        """Like `GRU.__call__`, where a state is a pair of the hidden and the cell state.

        With a `proj_size`, that is the size of the hidden state and of each direction's output.

        Raises:
            DTypeError: If `hx` is neither a pair nor None.
        """
        if hx is not None and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
            raise DTypeError(f"LSTM: hx must be a pair (hidden, cell), got {type(hx).__name__}")
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)
        output, (hidden, cell) = self._run_layers(x, hx, sizes, seed)
        return output, (hidden, cell)

    def _compute_state(
        self, ops: Ops[Any], state: _State, from_input: Any, from_hidden: Any, suffix: str
    ) -> _State:
        size, terms = self.hidden_size, ops.add(from_input, from_hidden)
        gates = ops.sigmoid(terms)  # one call for all gates is faster than three
        candidate = ops.tanh(terms[..., 2 * size : 3 * size])
        cell = gates[..., size : 2 * size] * state[1] + gates[..., :size] * candidate
        hidden = gates[..., 3 * size :] * ops.tanh(cell)
        if self.proj_size:
            hidden = ops.linear(hidden, getattr(self, "weight_hr" + suffix))
        return hidden, cell
