"""Support vector machines and SVD classifiers, for vectors and matrices."""

from . import io, plot
from ._config import __version__, show_config
from ._kernels import kernel_matrix
from ._multirank import MultiRankSVC, MultiRankTwinSVC
from ._saving.archive import load, save
from ._search.search import PathSearchCV
from ._singular_values import SingularValueMap, low_rank, singular_values
from ._subspace import SubspaceClassifier, projection_distances
from ._svd_twin import SVDTwinSVC
from ._svm.nu import NuSVC, NuSVR, OneClassSVM
from ._svm.sequential import SequentialSVC, SequentialSVR
from ._svm.soft_margin import SVC, SVR
from ._twin import TwinSVC

__all__ = [
    "SVC",
    "SVR",
    "MultiRankSVC",
    "MultiRankTwinSVC",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PathSearchCV",
    "SVDTwinSVC",
    "SequentialSVC",
    "SequentialSVR",
    "SingularValueMap",
    "SubspaceClassifier",
    "TwinSVC",
    "__version__",
    "io",
    "kernel_matrix",
    "load",
    "low_rank",
    "plot",
    "projection_distances",
    "save",
    "show_config",
    "singular_values",
]

# A pickle names a class by its module. The public one stays put when private modules move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
