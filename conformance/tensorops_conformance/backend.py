"""The backend under test, and the execution of programs on it."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tensorops.testing.snapshots import is_tensor, snapshot

from .oracle.dtypes import DTYPES

PROVIDED_ONLY = "ops = Ops(ops.kernels.provided_only())"
"""The statement that switches a program to the provided kernels."""

_PROGRAMS_CACHED = 400
"""The number of programs after which compiler caches are cleared, to bound memory use."""

_IMPORTS = (
    "from math import inf, nan",
    "import numpy as np",
    "from tensorops import MaskedTensor, Ops, get_ops",
)


@dataclass
class Outcome:
    """The value of a program's variable `result`, or the exception that it raised."""

    result: Any = None
    error: Exception | None = None
    caught_warnings: list[warnings.WarningMessage] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)


def snapshot_result(result: Any) -> Any:
    """Return `result` with tensors as snapshots and named tuples as dicts."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, dict):
        return {name: snapshot_result(item) for name, item in result.items()}
    if isinstance(result, (list, tuple)):
        return tuple(map(snapshot_result, result))
    return snapshot(result) if is_tensor(result) else result


@contextmanager
def _disable_logging() -> Iterator[None]:
    """Disable logging, since compilers log the errors that the suite triggers deliberately."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)


@dataclass
class Backend:
    """An `Ops` object, the device to test it on, and its capabilities."""

    ops: Any
    device_name: str | None = None
    programs_run: int = 0

    @cached_property
    def _device_source(self) -> str:
        """An expression for the device, which not every backend can look up by name."""
        if self.device_name is None:
            return "None"
        for number, device in enumerate(self.ops.kernels.devices()):
            if self.device_name == str(device) or repr(self.device_name) in repr(device):
                return f"ops.kernels.devices()[{number}]"
        return repr(self.device_name)

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The initial globals of every program."""
        variables = {"ops": self.ops}
        exec("\n".join([*_IMPORTS, f"device = {self._device_source}"]), variables)
        return variables

    @property
    def preamble(self) -> list[str]:
        """The statements that make a program self-contained."""
        return [*_IMPORTS, f"ops = get_ops({self.ops.name!r})", f"device = {self._device_source}"]

    @cached_property
    def _provided(self) -> Any:
        variables = dict(self.variables)
        exec(PROVIDED_ONLY, variables)
        return variables["ops"]

    @cached_property
    def index_dtype(self) -> str:
        """The name of the dtype of indices."""
        return str(self.ops.dtype_name(self.ops.index_dtype))

    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        """The dtypes that the backend computes with."""
        return tuple(filter(self.ops.supports, DTYPES))

    @cached_property
    def compiles(self) -> bool:
        """Whether `jit` compiles, rather than returning its argument."""
        return self.ops.kernels.jit(snapshot_result) is not snapshot_result

    def run(self, program: Sequence[str]) -> Outcome:
        """Execute `program` and compute its result, so that a lazy backend raises here too."""
        self.programs_run += 1
        if self.programs_run % _PROGRAMS_CACHED == 0:
            self.ops.kernels.clear_caches()
        outcome = Outcome(variables=dict(self.variables))
        if program[0] == PROVIDED_ONLY:  # built once, not for each program
            outcome.variables["ops"], program = self._provided, program[1:]
        code = compile("\n".join(program), "<conformance>", "exec")
        with (
            warnings.catch_warnings(record=True) as caught,
            np.errstate(all="warn", under="ignore"),
            _disable_logging(),
        ):
            warnings.simplefilter("always")
            try:
                exec(code, outcome.variables)
                outcome.result = snapshot_result(outcome.variables.get("result"))
            except Exception as error:
                outcome.error = error
        # These come from the garbage collector and from frameworks' own dependencies.
        ignored = ResourceWarning, DeprecationWarning
        outcome.caught_warnings = [w for w in caught if not issubclass(w.category, ignored)]
        return outcome
