"""The gain from two threads, and the gain that work and critical path predict for 16 cores."""

from functools import partial

import widemargin
from widemargin._core.runtime import Profile

from .cases import CASES, HEADLINE, LARGEST, MORE_TUNED, TUNED, prepare
from .common import best_time, parser, print_header, print_machine, print_row

N_CORES = 16


def main() -> None:
    options = parser(__doc__).parse_args()
    print_machine()
    titles = "One thread (s)", "Two (s)", "Gain", "Work (s)", "Critical path (s)"
    print_header("Case", *titles, f"Predicted on {N_CORES} cores")
    for name in options.cases or HEADLINE | TUNED | MORE_TUNED:
        case = (CASES | LARGEST)[name]
        X, y, *_ = prepare(case, options.data)
        make = partial(getattr(widemargin, case.estimator), **case.parameters)
        one, two = (
            best_time(partial(make(n_jobs=n_jobs).fit, X, y), budget=2, most=3)[0]
            for n_jobs in (1, 2)
        )
        with Profile() as profile:
            make(n_jobs=N_CORES).fit(X, y)
        work, path = profile.work, profile.critical_path
        print_row([name, one, two, one / two, work, path, work / (work / N_CORES + path)])
