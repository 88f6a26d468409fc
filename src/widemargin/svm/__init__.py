"""All that `sklearn.svm` exports, for ``from widemargin import svm``."""

from .._linear.bounds import l1_min_c
from .._linear.svc import LinearSVC
from .._linear.svr import LinearSVR
from .._svm.nu import NuSVC, NuSVR, OneClassSVM
from .._svm.svc import SVC
from .._svm.svr import SVR

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM", "l1_min_c"]
