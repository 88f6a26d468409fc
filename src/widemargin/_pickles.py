"""The module names under which pickles find the estimators.

A pickle names a class by its module. New pickles name the package itself, so private modules can
move freely. Pickles of format version 1 name the private modules of that time, which are kept
importable as aliases.
"""

import sys
from types import ModuleType
from typing import Any

_VERSION_1_MODULES = {
    "_multirank": ("MultiRankSVC", "MultiRankTwinSVC"),
    "_search.search": ("PathSearchCV",),
    "_singular_values": ("SingularValueMap",),
    "_subspace": ("SubspaceClassifier",),
    "_svd_twin": ("SVDTwinSVC",),
    "_svm.nu": ("NuSVC", "NuSVR", "OneClassSVM"),
    "_svm.sequential": ("SequentialSVC", "SequentialSVR"),
    "_svm.soft_margin": ("SVC", "SVR"),
    "_twin": ("TwinSVC",),
}


def name_publicly(package: dict[str, Any]) -> None:
    """Set each public class's `__module__` to the package, and register the old module names."""
    for name in package["__all__"]:
        if isinstance(package[name], type):
            package[name].__module__ = package["__name__"]
    for old_name, classes in _VERSION_1_MODULES.items():
        name = f"{package['__name__']}.{old_name}"
        module = sys.modules.setdefault(name, ModuleType(name))
        vars(module).update({each: package[each] for each in classes})
