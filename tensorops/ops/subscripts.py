"""The subscripts of `einsum`."""

from collections.abc import Sequence

from tensorops.errors import ShapeError

Labels = tuple[str, ...]
"""One distinct label per axis. A label has the same size wherever it appears."""


def make_batch_labels(count: int) -> Labels:
    """Return labels for leading axes that broadcast. Unlike letters, they are digits."""
    return tuple([str(position) for position in range(count, 0, -1)])


def parse_subscripts(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Return the labels of each operand's axes, and those of the result."""
    if not isinstance(subscripts, str):
        raise ValueError(f"einsum: subscripts must be a string, got {type(subscripts).__name__}")
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(
            f"einsum: subscripts={subscripts!r} expects {len(terms)} operands, got {len(ranks)}"
        )
    inputs, batch = [], 0
    for term, rank in zip(terms, ranks, strict=True):
        extra = max(rank - len(term) + 3, 0) if "..." in term else 0
        inputs.append(_parse_term(term, extra))
        batch = max(batch, extra)
        if len(inputs[-1]) != rank:
            raise ShapeError(f"einsum: term {term!r} does not match an operand of rank {rank}")
    if not arrow:
        unrepeated = [letter for letter in left if letter.isalpha() and left.count(letter) == 1]
        right = "..." + "".join(sorted(unrepeated))
    output = _parse_term(right, batch)
    for label in output:
        if output.count(label) > 1 or (label.isalpha() and label not in left):
            raise ValueError(f"einsum: output label {label!r} is repeated or in no operand")
    return inputs, output


def _parse_term(term: str, extra: int) -> Labels:
    before, dots, after = term.partition("...")
    if before + after and not (before + after).isalpha():
        raise ValueError(f"einsum: term {term!r} must contain only letters and one '...'")
    return (*before, *make_batch_labels(extra if dots else 0), *after)
