"""The module names under which pickles find the estimators and the functions.

A pickle names a class or a function by its module. New pickles name the package itself, so private
modules can move freely. Pickles of format version 1 name the private modules of that time, which
are kept importable as aliases.
"""

import sys
from types import ModuleType
from typing import Any

_VERSION_1_MODULES = {
    "_config": ("show_config",),
    "_kernels": ("kernel_matrix",),
    "_multirank": ("MultiRankSVC", "MultiRankTwinSVC"),
    "_saving.archive": ("load", "save"),
    "_search.search": ("PathSearchCV",),
    "_singular_values": ("SingularValueMap", "low_rank", "singular_values"),
    "_subspace": ("SubspaceClassifier", "projection_distances"),
    "_svd_twin": ("SVDTwinSVC",),
    "_svm.nu": ("NuSVC", "NuSVR", "OneClassSVM"),
    "_svm.sequential": ("SequentialSVC", "SequentialSVR"),
    "_svm.soft_margin": ("SVC", "SVR"),
    "_twin": ("TwinSVC",),
}


def name_publicly(package: dict[str, Any]) -> None:
    """Make the package the `__module__` of what it exports, and register the old module names."""
    for name in package["__all__"]:
        if callable(package[name]):
            package[name].__module__ = package["__name__"]
    for old_name, exports in _VERSION_1_MODULES.items():
        name = f"{package['__name__']}.{old_name}"
        module = sys.modules.setdefault(name, ModuleType(name))
        vars(module).update({each: package[each] for each in exports})
