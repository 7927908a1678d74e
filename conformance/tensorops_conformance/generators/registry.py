"""The declaration of an op, from which every mode derives its calls, and literal examples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..calls import Call, Tensor, make_tensor
from ..nested import list_leaves, map_leaves
from ..oracle import Raises
from ..oracle.arrays import Array
from ..sampling.draw import Draw
from ..sampling.sampler import Sampler

HardCase = tuple[Call, Callable[[], Any]]
"""A call, and a function that computes its `TiledResult`s under the oracle's evaluation."""

CallFactory = Callable[..., Call]
"""`make_call` with the op bound."""


@dataclass(frozen=True)
class Declaration:
    """The generators of an op's calls, and the properties that select its checks."""

    draw: Callable[[Draw, str], Call] | None
    """Draws a small call. None if only `checks/scripts` test the op."""
    hard_data: Callable[[Sampler, str], HardCase] | None
    """Draws a call on hard data, with its exact result. None if the op is not numerical."""
    error_scale: float | None = None
    """None if results are exact; otherwise the term magnitude that sets the absolute tolerance."""
    rule: str = "Values"  # The key in `RULES` that wrong values violate.
    alias_of: str | None = None  # Another op that error messages may name.
    takes_tensor: bool = True
    has_gradient: bool = True
    may_return_view: bool = False
    is_selection: bool = False  # Unselected elements get a gradient of exactly 0.
    is_reduction: bool = False  # It takes `axis` and `keepdims`, and skips masked-out elements.
    has_dynamic_shape: Callable[[Call], bool] = lambda call: False
    is_masked: Callable[[Call, Any], bool] = lambda call, field: call.masked
    """Whether the part `field` of the call's result is a `MaskedTensor`."""
    sweeps: Callable[[str, Sequence[str]], Iterable[Call]] = lambda op, dtypes: ()
    """Calls on all special values of `dtypes`."""
    identities: Callable[[CallFactory, Tensor], Iterable[Call]] = lambda call, x: ()
    """Calls on `x` of shape (3, 1) with nothing to compute, where a backend might return `x`."""
    reuses: Callable[[CallFactory, Tensor, Tensor], Iterable[Call]] = lambda call, x, rows: ()
    """Calls that use `x` of shape (1, 2) once per row of `rows`, of shape (row_count, 2)."""
    thresholds: tuple[float, ...] | None = None
    """The arguments with which an elementwise selection drops a part of [-1.5, 0.5, 2.5]."""
    hard_gradient: Callable[[Sampler, str], HardCase] | None = None
    """Draws a call on hard data, with the exact gradient of its sum for the first operand."""
    padding: Callable[[Draw, str], Call] | None = None
    """Draws a call with `Batched` operands, whose results have the batch on axis 0."""


DECLARATIONS: dict[str, Declaration] = {}


def declare(ops: str, draw: Callable[[Draw, str], Call] | None, **fields: Any) -> None:
    """Declare the space-separated `ops`, with the `fields` of `Declaration`."""
    for op in ops.split():
        if op in DECLARATIONS:
            raise ValueError(f"{op} is declared twice")
        DECLARATIONS[op] = Declaration(draw, **fields)


def is_specified(call: Call) -> bool:
    """Return False for complex arithmetic on infinite or large numbers, which is unspecified."""
    if DECLARATIONS[call.op].error_scale is None:
        return True
    arguments = list_leaves((call.args, call.kwargs))
    numbers = [n for x in arguments for n in (x.data if isinstance(x, Tensor) else [x])]
    if not any(isinstance(n, complex) for n in numbers):
        return True
    return all(abs(n) < 10 for n in numbers if isinstance(n, (int, float)))


INDEX = "index"
"""A placeholder for the backend's index dtype."""


@dataclass(frozen=True)
class Example:
    """A call and its result, or the gradients of the result's sum for each float operand."""

    rule: str
    call: Call
    expected_result: Any
    of_gradient: bool = False

    def compute_expected(self, index_dtype: str) -> Any:
        """Return the expected result as oracle `Array`s."""

        def array(x: Tensor) -> Array:
            return Array(x.shape, index_dtype if x.dtype == INDEX else x.dtype, x.to_array().data)

        result = self.expected_result
        return result if isinstance(result, Raises) else map_leaves(array, result)


EXAMPLES: dict[str, list[Example]] = defaultdict(list)


def add_examples(rule: str, *cases: tuple[Call, Any], of_gradient: bool = False) -> None:
    """Register calls with their literal results, which check the oracle as well as the backends."""
    for call, expected_result in cases:
        EXAMPLES[call.op].append(Example(rule, call, expected_result, of_gradient))


def make_index(nested: Any) -> Tensor:
    """Return nested lists as an expected result in the backend's index dtype."""
    return replace(make_tensor(nested), dtype=INDEX)
