"""Through `to_marray`, SciPy gets the mask with the correct polarity."""

import os


def test_a_t_test_and_a_correlation(run_python):
    program = """
        import numpy as np
        from scipy import stats
        from tensorops import MaskedTensor

        a, b = np.random.default_rng(0).normal(size=(2, 3, 12))
        valid = np.arange(12) < np.array([[12], [8], [5]])
        x, y = (MaskedTensor(np.where(valid, v, 1e6), valid=valid).to_marray() for v in (a, a + b))
        for test in (stats.ttest_ind, stats.pearsonr):
            actual = test(x, y, axis=1)
            for row, row_valid in enumerate(valid):
                expected = test(a[row, row_valid], (a + b)[row, row_valid])
                np.testing.assert_allclose(actual.statistic.data[row], expected.statistic)
                np.testing.assert_allclose(actual.pvalue.data[row], expected.pvalue)
            print(MaskedTensor.from_marray(actual.pvalue).count())
    """
    assert run_python(program, os.environ | {"SCIPY_ARRAY_API": "1"}).split() == ["3", "3"]
