"""Classifying documents
=====================

Classify documents with tf-idf and LinearSVC, and show the words that each class relies on. ::

    python examples/text.py          scikit-learn's own docstrings, by the package that they are in
    python examples/text.py FOLDER   a folder with a sub-folder of UTF-8 text files for each class
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.datasets import load_files
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.discovery import all_estimators, all_functions

from widemargin import LinearSVC, PathSearchCV, plot

LEAST_DOCUMENTS = 20


def docstrings() -> tuple[list[str], list[str]]:
    """Text that needs no download. The examples are cut off, since they name the package."""
    documented = [each for _, each in all_estimators() + all_functions() if each.__doc__]
    texts = [each.__doc__.partition("Examples\n")[0] for each in documented]
    return texts, [each.__module__.split(".")[1] for each in documented]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="a folder of labelled text files")
    parser.add_argument("--plot", action="store_true", help="show the score at each C")
    options = parser.parse_args()
    if (folder := options.folder) is None:
        texts, labels = docstrings()
    elif folder.is_dir():
        files = load_files(folder, encoding="utf-8", decode_error="replace")
        texts, labels = files.data, [files.target_names[each] for each in files.target]
    else:
        parser.error(f"{folder} is not a folder.")
    sizes = Counter(labels)
    kept = [i for i, label in enumerate(labels) if sizes[label] >= LEAST_DOCUMENTS]
    texts, labels = [texts[i] for i in kept], [labels[i] for i in kept]
    if len(set(labels)) < 2:
        parser.error(f"Two classes of at least {LEAST_DOCUMENTS} documents are needed.")
    train, test, y, y_test = train_test_split(texts, labels, stratify=labels, random_state=0)

    pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC())
    start = time.perf_counter()
    search = PathSearchCV(pipeline, {"linearsvc__C": [0.1, 0.3, 1, 3, 10]}).fit(train, y)
    seconds = time.perf_counter() - start
    vectorizer, model = search.best_estimator_
    print(f"{len(train)} training documents, from the classes that have {LEAST_DOCUMENTS} or more")
    print(f"Searched in {seconds:.2f} s. C={model.C:g} scores {search.score(test, y_test):.1%}.")

    words = vectorizer.get_feature_names_out()
    by_class = model.coef_ if len(model.coef_) > 1 else np.r_[-model.coef_, model.coef_]
    for label, weights in zip(model.classes_, by_class, strict=True):
        print(f"{label:>24}: {', '.join(words[np.argsort(-weights)[:5]])}")
    if options.plot:
        import matplotlib.pyplot as plt

        plot.search_results(search)
        plt.show()


if __name__ == "__main__":
    main()
