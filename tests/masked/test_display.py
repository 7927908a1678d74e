import tracemalloc

import numpy as np
import torch

from tensorops import MaskedTensor


def test_masked_out_elements_print_as_dashes(ops, x):
    assert str(x) == repr(x)
    assert repr(x) == (
        "MaskedTensor([[1., --, 3.],\n"
        f"              [4., 5., --]], dtype=float32, backend={ops.name})"
    )


def test_few_or_no_values(ops, x):
    attributes = f"dtype=float32, backend={ops.name}"
    assert repr(x[0, 1]) == f"MaskedTensor(--, {attributes})"
    assert repr(x[0, 1:2].rename("a")) == f"MaskedTensor([--], {attributes}, names=('a',))"
    assert repr(x[:0]) == f"MaskedTensor([], shape=(0, 3), {attributes})"


def test_masked_out_values_do_not_change_the_format(ops):
    texts = {
        repr(MaskedTensor(ops.asarray([1.5, masked_out_value]), valid=[1, 0]))
        for masked_out_value in (0, 1e30, -0.123456, ops.nan)
    }
    assert len(texts) == 1


def test_a_large_tensor_is_summarized(ops):
    values = ops.arange(2000, dtype="int32")
    assert repr(MaskedTensor(values, valid=values % 2 == 0)) == (
        "MaskedTensor([   0,   --,    2, ...,   --, 1998,   --], "
        f"shape=(2000,), dtype=int32, backend={ops.name})"
    )


def test_a_summary_has_the_layout_of_numpys():
    values = np.arange(8 * 5 * 40).reshape(8, 5, 40)
    expected = np.array2string(values, separator=", ", prefix="MaskedTensor(")
    assert repr(MaskedTensor(values)).startswith(f"MaskedTensor({expected}, shape=")


def test_a_summary_reads_only_the_edges():
    x = MaskedTensor(np.ones((2000, 2000), "float32"), valid=np.ones((2000, 1), bool))
    tracemalloc.start()
    repr(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


def test_numpys_print_options_apply():
    with np.printoptions(precision=2, threshold=4, edgeitems=1):
        text = repr(MaskedTensor(np.arange(1, 7) / 3, valid=[1, 1, 1, 1, 1, 0]))
    assert text.startswith("MaskedTensor([0.33, ...,   --], shape=(6,)")


def test_unknown_values_and_gradients():
    assert repr(MaskedTensor(torch.ones(2, device="meta"))) == (
        "MaskedTensor(..., shape=(2,), dtype=float32, backend=torch)"
    )
    assert "[1., --]" in repr(MaskedTensor(torch.ones(2, requires_grad=True), valid=[1, 0]))


def test_format(x):
    assert f"{x[0, 0]:5.2f}|{x[0, 1]:5.2f}" == " 1.00|   --"
    assert f"{x}" == repr(x)
