"""`score` and `clone` give what scikit-learn's own would, on both sides of their shortcuts."""

import numpy as np
import pandas as pd
import pytest
from sklearn import clone, config_context
from sklearn.metrics import accuracy_score, r2_score

import widemargin as wm

X = np.random.default_rng(0).normal(size=(30, 3))
LABELS = np.arange(30) % 3
WORDS = np.array(["a", "b", "c"])[LABELS]
TARGETS = [
    *(LABELS.astype(dtype) for dtype in (int, bool, np.uint8, float, np.float32, object)),
    *(WORDS, WORDS.astype(object), pd.Series(WORDS), pd.Series(LABELS), LABELS.tolist()),
    *(X[:, 0], X[:, 0] * 1e200, X[:, :1], X[:5, 0], np.ones(30), np.r_[np.nan, X[1:, 0]], None),
]


def outcome(function, *arguments, **options):
    try:
        return repr(function(*arguments, **options))
    except (TypeError, ValueError) as error:
        return type(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "metric"),
    [
        *(
            (wm.SVC().fit(X, y), accuracy_score)
            for y in (LABELS, 1.0 * LABELS, WORDS, pd.Series(WORDS))
        ),
        (wm.LinearSVR().fit(X, X[:, 0]), r2_score),
    ],
)
def test_score_is_the_metric(model, metric):
    for y in TARGETS:
        for weights in (None, np.arange(30)):
            expected = outcome(metric, y, model.predict(X), sample_weight=weights)
            assert outcome(model.score, X, y, weights) == expected
    assert outcome(model.score, X[:1], X[:1, 0]) == outcome(metric, X[:1, 0], model.predict(X[:1]))


def test_a_clone_shares_nothing_that_can_change_and_keeps_its_settings():
    plain = wm.SVC(C=3, kernel="poly")
    assert vars(clone(plain)) == vars(plain) == vars(clone(clone(plain).fit(X, LABELS)))
    weighted = wm.SVC(class_weight={0: 2})
    assert clone(weighted).class_weight is not weighted.class_weight
    with config_context(enable_metadata_routing=True):
        routed = clone(wm.SVC().set_fit_request(sample_weight="w"))
    assert routed.get_metadata_routing().fit.requests == {"sample_weight": "w"}


def test_a_subclass_that_changes_its_parameters_still_cannot_be_cloned():
    class Doubling(wm.SVC):
        def __init__(self, C=1.0):
            self.C = 2 * C

    with pytest.raises(RuntimeError, match="Cannot clone"):
        clone(Doubling())
