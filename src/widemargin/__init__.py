"""Support vector machines and SVD classifiers, for vectors and matrices."""

from . import _pickles, io, plot, svm
from ._auto.estimators import AutoSVC, AutoSVR
from ._auto.reader import TableReader
from ._auto.relevance import RelevanceScaler
from ._base.config import __version__, show_config
from ._kernel.matrix import kernel_matrix
from ._linear.bounds import l1_min_c
from ._linear.svc import LinearSVC
from ._linear.svr import LinearSVR
from ._planes.multirank import MultiRankSVC, MultiRankTwinSVC
from ._planes.support_matrix import SupportMatrixClassifier
from ._planes.svd_twin import SVDTwinSVC
from ._planes.twin import TwinSVC
from ._reduced.svc import ReducedSVC
from ._reduced.svr import ReducedSVR
from ._search.search import PathSearchCV
from ._svd.subspace import SubspaceClassifier, projection_distances
from ._svd.value_map import SingularValueMap
from ._svd.values import low_rank, singular_values
from ._svm.nu import NuSVC, NuSVR, OneClassSVM
from ._svm.sequential import SequentialSVC, SequentialSVR
from ._svm.svc import SVC
from ._svm.svr import SVR
from .io._archive import load, save

__all__ = [
    "SVC",
    "SVR",
    "AutoSVC",
    "AutoSVR",
    "LinearSVC",
    "LinearSVR",
    "MultiRankSVC",
    "MultiRankTwinSVC",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PathSearchCV",
    "ReducedSVC",
    "ReducedSVR",
    "RelevanceScaler",
    "SVDTwinSVC",
    "SequentialSVC",
    "SequentialSVR",
    "SingularValueMap",
    "SubspaceClassifier",
    "SupportMatrixClassifier",
    "TableReader",
    "TwinSVC",
    "__version__",
    "io",
    "kernel_matrix",
    "l1_min_c",
    "load",
    "low_rank",
    "plot",
    "projection_distances",
    "save",
    "show_config",
    "singular_values",
    "svm",
]

_pickles.name_publicly(globals())
