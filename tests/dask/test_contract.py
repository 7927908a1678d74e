"""The conformance suite, on inputs that are split into many uneven chunks."""

PROGRAM = """
import dask
import dask.array as da

import tensorops
from tensorops_conformance.cli import main
from tensorops_dask.kernels import DaskKernels


class UnevenChunkKernels(DaskKernels):
    name = "uneven_chunks"

    def from_numpy(self, array, device):
        step = 1 + array.size % 2 if array.size <= 16 else 2
        return da.from_array(array, [max(step, -(-size // 3)) for size in array.shape], name=False)


tensorops.register_backend(UnevenChunkKernels)
dask.config.set(scheduler="synchronous")
modes = ["--mode", "literal", "--mode", "eager", "--mode", "masked"]
raise SystemExit(main(["uneven_chunks", "--draws", "2", *modes]))
"""


def test_the_contract_holds_across_chunks(run_python):
    assert "cases passed" in run_python(PROGRAM)
