import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from widemargin._core import runtime

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("WIDEMARGIN_EXAMPLES", 40)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and Python leaves it so. The tests of Ctrl-C
# would then wait for fits that are made to take far too long.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded_global_generator():
    """With `random_state=None`, ours and scikit-learn's estimators draw from this generator."""
    np.random.seed(0)  # noqa: NPY002


def pytest_collection_modifyitems(items):
    """Run only the tests of kernel values and of the SVD on both an instruction set and its twin.

    A set with VNNI differs from the one without only in integer products, which only those use.
    """
    twins = {"avxvnni": "avx2", "avx512bw": "avx512"}
    repeats = {name for name, twin in twins.items() if twin in runtime.instruction_sets()}
    items[:] = [
        item
        for item in items
        if item.path.parent.name in ("kernel", "svd")
        or not hasattr(item, "callspec")
        or item.callspec.params.get("simd") not in repeats
    ]


@pytest.fixture(params=runtime.instruction_sets())
def simd(request):
    """Run the test once on each instruction set that this machine has."""
    before = runtime.instruction_set()
    runtime.use_instruction_set(request.param)
    yield request.param
    runtime.use_instruction_set(before)
