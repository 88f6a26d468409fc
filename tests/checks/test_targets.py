import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from widemargin._checks.targets import check_label_columns, check_target_columns

INDICATOR = np.array([[1, 0, 1], [0, 0, 1], [0, 1, 0], [0, 0, 0]])
FORMS = [np.asarray, np.ndarray.tolist, pd.DataFrame, sp.csr_matrix, sp.coo_array, np.bool_]


@pytest.mark.parametrize("form", FORMS)
def test_several_columns_are_read_in_any_form(form):
    labels = check_label_columns(form(INDICATOR), 4)
    assert (labels.format, labels.nnz) == ("csc", 4)
    np.testing.assert_array_equal(labels.toarray(), INDICATOR)
    np.testing.assert_array_equal(
        check_target_columns(form(INDICATOR), 4), 1.0 * INDICATOR, strict=True
    )


@pytest.mark.parametrize("y", [[0, 1, 2], np.arange(3)[:, None], ["a", "b", "c"], None])
def test_one_column_is_not_multi_label(y):
    assert check_label_columns(y, 3) is None


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (2 * INDICATOR, "holds 2"),
        (INDICATOR[:3], "inconsistent numbers"),
        (np.where(INDICATOR, np.nan, 0), "NaN"),
        (np.where(INDICATOR, "yes", "no"), "must hold numbers"),
    ],
)
def test_a_bad_indicator_is_refused_with_its_cause(y, cause):
    with pytest.raises(ValueError, match=cause):
        check_label_columns(y, 4)
