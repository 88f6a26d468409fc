"""What `probability=True` costs, and its log loss on a held-out fifth beside scikit-learn's."""

import warnings
from functools import partial

import sklearn.svm
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import widemargin

from .cases import CASES, prepare
from .common import best_time, parser, print_header, print_machine, print_row


def main() -> None:
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore", FutureWarning)  # scikit-learn deprecates the parameter
    print_machine()
    print_header("Data", "Fit (ms)", "Over a plain fit", "Log loss", "scikit-learn's")
    for name in ("letter", "magic"):
        X, y = prepare(CASES[name], arguments.data)[:2]
        X, queries, y, truth = train_test_split(X, y, test_size=0.2, random_state=0)
        options = CASES[name].parameters | {"probability": True, "random_state": 0}
        plain, _ = best_time(partial(widemargin.SVC(**CASES[name].parameters).fit, X, y))
        seconds, own = best_time(partial(widemargin.SVC(**options).fit, X, y))
        peer = sklearn.svm.SVC(**options).fit(X, y)
        losses = [log_loss(truth, model.predict_proba(queries)) for model in (own, peer)]
        print_row([name, 1e3 * seconds, seconds / plain, *losses])
