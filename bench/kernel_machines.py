"""Fit and predict against the fastest peer on each case, with the score and certificate of both."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

import widemargin
from widemargin._base.config import thread_count
from widemargin._core import runtime

from .cases import CASES, HEADLINE, MORE_TUNED, TUNED, Case, prepare
from .common import (
    best_time,
    geometric_mean,
    measure_memory,
    parser,
    print_header,
    print_machine,
    print_row,
)
from .gaps import recomputed_gap
from .peers import installed_peers


class Run(NamedTuple):
    name: str
    fit: float
    predict: float
    score: float
    megabytes: float
    model: Any


def measure(name: str, model: Any, data: tuple[Any, ...], fit_dtype: type | None = None) -> Run:
    X, y, queries, truth = data
    if fit_dtype:
        X, queries = X.astype(fit_dtype), queries.astype(fit_dtype)
    peaks = []
    fit = best_time(lambda: peaks.append(measure_memory(lambda: model.fit(X, y))))[0]
    predict, answers = best_time(lambda: model.predict(queries), budget=0.3)
    kind = type(model).__name__
    score = r2_score if kind.endswith("SVR") else accuracy_score
    value = np.mean(answers > 0) if kind == "OneClassSVM" else score(truth, answers)
    return Run(name, fit, predict, float(value), peaks[0], model)


def run_case(case: Case, folder: Path | None, every_peer: bool) -> dict[str, Any]:
    data = X, y, queries, _ = prepare(case, folder)
    n_threads, best_isa = thread_count(None), runtime.instruction_set()
    ours = getattr(widemargin, case.estimator)
    peers = [
        peer
        for peer in installed_peers(n_threads, with_defaults=every_peer)
        if peer.has(case.estimator) and peer.library not in case.slow_peers
    ] or installed_peers(n_threads, with_defaults=False)[:1]
    if case.n_rows and not every_peer:  # on the tuned cases, float32 is known to be the fastest
        peers = peers[-1:]
    runs = [
        measure(p.name, p.make(case.estimator, case.parameters, n_threads), data, p.fit_dtype)
        for p in peers
    ]
    fastest, own = min(runs, key=lambda run: run.fit), measure("", ours(**case.parameters), data)

    # Prediction is compared type for type.
    narrow = queries.astype(np.float32)
    own_narrow = best_time(lambda: own.model.predict(narrow), budget=0.3)[0]
    times = {
        dtype: min(
            (r.predict for r, p in zip(runs, peers, strict=True) if p.fit_dtype is dtype),
            default=np.nan,
        )
        for dtype in (None, np.float32)
    }
    runtime.use_instruction_set("avx2" if best_isa == "avx512" else best_isa)
    held = measure("", ours(**case.parameters), data)
    runtime.use_instruction_set(best_isa)
    return {
        "peer": fastest.name,
        "fit": [own.fit, fastest.fit, held.fit],
        "predict": [own.predict, times[None], held.predict],
        "predict_float32": [own_narrow, times[np.float32]],
        "score": [own.score, fastest.score],
        "megabytes": [own.megabytes, fastest.megabytes],
        "certificate": [recomputed_gap(run.model, X, y) for run in (own, fastest)],
    }


def ratio(times: list[float], own: int = 0) -> float:
    return times[1] / times[own]


def print_speeds(results: dict[str, Any]) -> None:
    titles = (
        "Fit (s)",
        "Peer (s)",
        "Ratio",
        "On AVX2",
        "Predict (ms)",
        "Ratio",
        "On AVX2",
        "float32",
    )
    print_header("Case", *titles, "Fastest peer")
    rows = {}
    for name, result in results.items():
        fit, predict = result["fit"], result["predict"]
        rows[name] = [ratio(fit), ratio(fit, 2), ratio(predict), ratio(predict, 2)]
        rows[name].append(ratio(result["predict_float32"]))
        print_row(
            [
                name,
                *fit[:2],
                *rows[name][:2],
                1e3 * predict[0],
                *rows[name][2:],
                result["peer"],
            ]
        )
    for title, group in (("headline", HEADLINE), ("tuned", TUNED), ("more tuned", MORE_TUNED)):
        if members := [row for name, row in rows.items() if name in group]:
            means = [geometric_mean(column) for column in np.transpose(members)]
            label = f"geometric mean of {len(members)} {title}"
            print_row([label, "", "", *means[:2], "", *means[2:], ""])


def print_quality(results: dict[str, Any]) -> None:
    titles = "Score", "Peer", "Gap / tol", "Peer", "Objective", "Peer", "Memory (MB)", "Peer"
    print_header("Case", *titles)
    for name, result in results.items():
        gaps, objectives = np.transpose(result["certificate"])
        print_row(
            [
                name,
                *(f"{score:.4f}" for score in result["score"]),
                *(f"{gap / 1e-3:.2f}" for gap in gaps),
                *(f"{objective:.7g}" for objective in objectives),
                *(f"{megabytes:.0f}" for megabytes in result["megabytes"]),
            ]
        )


def draw(results: dict[str, Any], path: Path) -> None:
    import matplotlib.pyplot as plt

    names = [name for name in reversed(results) if name in HEADLINE]
    figure, axes = plt.subplots(1, 2, figsize=(8, 4), sharey=True, layout="constrained")
    for ax, task in zip(axes, ("fit", "predict"), strict=True):
        bars = ax.barh(names, [ratio(results[name][task]) for name in names], color="#3b6ea5")
        ax.bar_label(bars, fmt="%.0fx", padding=2)
        ax.set(title=task, xlabel="times faster than the fastest peer")
        ax.margins(x=0.12)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--save", type=Path, help="a JSON file that results are added to")
    arguments.add_argument("--chart", type=Path, help="draw the ratios in this image file")
    options = arguments.parse_args()
    print_machine()
    saved = options.save and options.save.exists()
    results = json.loads(options.save.read_text()) if saved else {}
    for name in options.cases or [
        n for n, case in CASES.items() if not (options.quick and case.slow)
    ]:
        if name not in results:
            results[name] = run_case(CASES[name], options.data, every_peer=not options.quick)
            print(f"{name}: fit {ratio(results[name]['fit']):.1f}x", flush=True)
            if options.save:
                options.save.write_text(json.dumps(results))
    print_speeds(results)
    print_quality(results)
    if options.chart:
        draw(results, options.chart)
