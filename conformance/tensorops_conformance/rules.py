"""The rules of the contract, and the exception that reports a violation."""

from collections.abc import Mapping, Sequence

RULES = {
    "Values": "An op gives the values that its definition does, to within rounding.",
    "Shapes": "A result has the same shape and structure on every backend.",
    "Dtypes": "An op accepts the same dtypes everywhere, and returns the same dtype.",
    "Defaults": "Python floats become float32 and ints the index dtype. An array keeps its dtype.",
    "Promotion": "The standard's within a kind; across kinds the higher kind's dtype wins.",
    "Scalars": "A scalar takes the tensor's dtype, and an int must fit it. Comparisons are exact.",
    "Float ops on ints": "They return float32.",
    "Integers": "Overflow wraps, sums widen, division by zero raises, and floats saturate.",
    "32-bit mode": "64-bit data is narrowed if it fits, and raises if not; it is never truncated.",
    "Accuracy": "Results are within 1e-4 of the exact result wherever that fits the dtype.",
    "Half precision": "Ops and gradients compute in float32, and round only their result.",
    "Python floats": "asarray raises where float32 would change a written number by whole units.",
    "Aliasing": "A gradient owns its memory, and so does a result unless its op may return a view.",
    "Causal attention": "Query i attends to keys 0 to i + q_offset, and depends on no others.",
    "Foreign masks": "Input that carries a mask becomes a MaskedTensor, or raises.",
    "Limits": "A size, count or depth beyond a limit raises at once.",
    "NaN and ties": "NaN wins max and min and sorts last. Ties go to the lowest index.",
    "Indices": "Negative ones count from the end. Out of range raises IndexError unless clipped.",
    "Duplicates": "They accumulate. With reduce='set' the last wins, and only it gets a gradient.",
    "Slices": "As Python's. An assigned value broadcasts and may overlap the target.",
    "Updates": "The result has the target's dtype; a value of a higher kind is a DTypeError.",
    "Mutation": "No op changes an input, unless it is donated and the call succeeds.",
    "Conversion": "asarray accepts any array; other ops raise for another backend's tensors.",
    "Gradients": "They match finite differences. Ties split; unselected elements get 0.",
    "Under a compiler": "Results are the same, and invalid shapes and values still fail the call.",
    "Transforms": "jit, grad and vmap work over nested dicts, lists, tuples and dataclasses.",
    "Random": "A seed gives the same numbers on every backend.",
    "Errors": "An invalid call raises the same error everywhere, and its message names the op.",
    "Warnings": "The only warnings are NumPy's floating-point ones, about valid values.",
    "Masks": "Masked-out elements are skipped, and validity follows each op's rule.",
    "Padding invariance": "An item in a padded batch gets the results and gradients it gets alone.",
    "Nothing leaks": "Masked-out values change no valid output, gradient, warning or error.",
}


class ConformanceError(AssertionError):
    """A backend violated `rule`. `program` reproduces it after the backend's preamble."""

    mode = ""
    """The mode that detected the violation."""

    def __init__(self, rule: str, detail: str, program: Sequence[str]) -> None:
        self.rule, self.detail, self.program = rule, detail, list(program)
        super().__init__(describe_failure(self.to_dict(())))

    def to_dict(self, preamble: Sequence[str]) -> dict[str, str]:
        """Return the failure as plain data, with `preamble` prepended to the program."""
        program = "\n".join([*preamble, *self.program, "print(result)"])
        return {"rule": self.rule, "mode": self.mode, "detail": self.detail, "program": program}


def describe_failure(failure: Mapping[str, str]) -> str:
    """Format the result of `ConformanceError.to_dict`."""
    rule = f"Broken rule: {failure['rule']}. {RULES[failure['rule']]}"
    return f"{rule}\n{failure['detail']}\n\n{failure['program']}".rstrip()
