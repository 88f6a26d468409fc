"""How fit time and memory grow with the rows of a generated rbf problem with 12 features."""

from typing import Any

import numpy as np

import widemargin
from widemargin._base.config import thread_count

from .common import parser, print_header, print_machine, print_row, time_and_memory
from .gaps import gap_of_scores
from .peers import installed_peers

SIZES = (10_000, 30_000, 100_000, 300_000, 1_000_000)
# A peer that took longer than this is not given the next size, which would take ten times as long.
PATIENCE_SECONDS = 4


def generate(n_rows: int) -> tuple[Any, Any]:
    """Two classes on either side of a curved surface, with noise that makes them overlap."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 12))
    surface = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:].sum(axis=1) / 2
    return X, surface + 0.2 * rng.normal(size=n_rows) > 0


def main() -> None:
    options = parser(__doc__).parse_args()
    sizes = [int(size) for size in options.cases or SIZES[: 3 if options.quick else None]]
    n_threads = thread_count(None)
    peers = installed_peers(n_threads, with_defaults=False)
    print_machine()
    print_header(
        "Rows", "Support vectors", "Fit (s)", "Memory (MB)", "Gap", "Peer (s)", "Peer (MB)", "Ratio"
    )
    for n_rows in sizes:
        X, y = generate(n_rows)
        model = widemargin.SVC()
        seconds, megabytes = time_and_memory(model.fit, X, y)
        row = [
            n_rows,
            len(model.support_),
            seconds,
            round(megabytes),
            gap_of_scores(model, X, y),
        ]
        runs = [
            time_and_memory(peer.make("SVC", {}, n_threads).fit, X.astype(peer.fit_dtype), y)
            for peer in peers
        ]
        peers = [peer for peer, run in zip(peers, runs, strict=True) if run[0] < PATIENCE_SECONDS]
        best = min(runs, default=None)
        print_row(row + ([best[0], round(best[1]), best[0] / seconds] if best else ["-"] * 3))
