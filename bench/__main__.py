"""Runs one benchmark: ``python -m bench NAME [options]``."""

import argparse
import importlib
import sys

BENCHMARKS = {
    "kernel_machines": "fit and predict on real data against the fastest peer: the headline",
    "kernels": "the Laplacian, chi2, cosine and Tanimoto kernels, against a Gram matrix and SVC",
    "sweep": "the same on generated data, varying one thing at a time",
    "calls": "every public call, small and large, against its peer: the worst ratios first",
    "small_calls": "small fits, one-row predictions and kernel matrices",
    "threads": "the gain from two threads, and the gain predicted for 16 cores",
    "covtype": "all of covtype, with a narrow kernel",
    "scale": "up to a million rows",
    "reduced": "the reduced machines, on up to ten million rows and on a cluster",
    "classes": "a thousand classes",
    "targets": "a y of many columns, against a loop over them",
    "steps": "how time and memory step between one route and the next",
    "probability": "the cost and quality of calibrated probabilities",
    "linear": "kernel machines with a linear kernel",
    "linear_machines": "LinearSVC and LinearSVR against LIBLINEAR and Snap ML",
    "matrix": "the twin and matrix machines",
    "svd": "singular values and the subspace classifier",
    "search": "PathSearchCV against GridSearchCV",
    "auto": "AutoSVC and AutoSVR against gradient boosting and a grid search",
    "stops": "the quality of fits that max_time stops, and the speed of warm starts",
    "onnx_graphs": "exported graphs in onnxruntime, against our own predictions",
    "saving": "writing and reading models",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True, metavar="NAME")
    for name, summary in BENCHMARKS.items():
        commands.add_parser(name, help=summary, add_help=False)
    chosen, options = parser.parse_known_args()
    sys.argv = [f"bench {chosen.name}", *options]
    importlib.import_module(f"bench.{chosen.name}").main()


if __name__ == "__main__":
    main()
