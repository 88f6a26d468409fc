"""Textures
========

Tell textures apart by their singular values, where classifiers of pixels fail. ::

    python examples/textures.py               four generated textures
    python examples/textures.py images.npz    your own: X of (n, height, width), and y
"""

import argparse
import time

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.model_selection import StratifiedKFold, cross_val_score

from widemargin import SVC, MultiRankSVC, SVDTwinSVC, singular_values

# How far each texture's noise is smeared, down and across.
GRAINS = {"sand": (0.7, 0.7), "gravel": (1.2, 1.2), "brushed": (0.7, 3.0), "cloud": (2.0, 2.0)}


def generate_textures(per_class: int = 100, side: int = 48) -> tuple[np.ndarray, np.ndarray]:
    """8-bit images, whose brightness and contrast vary and say nothing about the class."""
    rng = np.random.default_rng(0)
    labels = np.repeat(list(GRAINS), per_class)
    images = []
    for label in labels:
        grain = gaussian_filter(rng.normal(size=(side, side)), GRAINS[label])
        images.append(rng.uniform(100, 150) + rng.uniform(20, 35) * grain / grain.std())
    return np.clip(images, 0, 255).astype(np.uint8), labels


def draw(images: np.ndarray, labels: np.ndarray) -> None:
    """An image of each class, above the range of the class's singular values after the first."""
    import matplotlib.pyplot as plt

    classes = list(np.unique(labels))
    axes = plt.subplot_mosaic([classes, ["values"] * len(classes)], layout="constrained")[1]
    for label in classes:
        axes[label].imshow(images[labels == label][0], cmap="gray")
        axes[label].set(title=label, xticks=[], yticks=[])
        values = singular_values(images[labels == label])[:, 1:30]
        places = np.arange(values.shape[1]) + 2
        axes["values"].fill_between(places, values.min(0), values.max(0), alpha=0.5, label=label)
    axes["values"].set(yscale="log", xlabel="position", ylabel="singular value")
    axes["values"].legend()
    plt.show()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", help="an .npz file of images X and labels y")
    parser.add_argument("--plot", action="store_true", help="show the singular values")
    options = parser.parse_args()
    if options.file:
        data = np.load(options.file)
        images, labels = data["X"], data["y"]
    else:
        images, labels = generate_textures()
    pixels = images.reshape(len(images), -1)
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    print(f"{len(images)} images of {images.shape[1]} x {images.shape[2]}, 4-fold cross-validation")
    for name, model, X in [
        ("linear SVM on pixels", SVC(kernel="linear"), pixels),
        ("rbf SVM on pixels", SVC(C=10), pixels),
        ("multi-rank SVM", MultiRankSVC(), images),
        ("SVD twin", SVDTwinSVC(), images),
    ]:
        start = time.perf_counter()
        accuracy = cross_val_score(model, X, labels, cv=folds).mean()
        print(f"{name:22}{accuracy:7.1%}{time.perf_counter() - start:8.2f} s")
    if options.plot:
        draw(images, labels)


if __name__ == "__main__":
    main()
