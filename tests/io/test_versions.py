"""What each format version stored opens whole: files, pickles and joblib dumps."""

import pickle
import pickletools
import zipfile
from json import loads

import joblib
import numpy as np
import pytest
from helpers.stored_models import (
    CASES,
    CASES_OF,
    FOLDER,
    NOT_PICKLED,
    assert_same_outputs,
    fitted,
    outputs,
)
from reference.kernels import dense

import widemargin as wm
from widemargin._base.estimator import FORMAT_VERSION
from widemargin.io._registry import ESTIMATORS

VERSIONS = range(1, FORMAT_VERSION + 1)
PICKLES = {1: "version_1_pickles"}  # later versions keep theirs beside their files


def assert_whole(model, name, version):
    """The model gives its stored outputs, and has every public array that its file has."""
    folder = FOLDER / f"version_{version}"
    with np.load(folder / "outputs.npz") as stored:
        keys = (key.partition(".") for key in stored)
        expected = {method: stored[f"{name}.{method}"] for case, _, method in keys if case == name}
    assert_same_outputs(outputs(model, CASES[name][1]), expected, 1e-10)
    with zipfile.ZipFile(folder / f"{name}.wm") as archive:
        for field, node in loads(archive.read("model.json"))["model"]["estimator"][1].items():
            if field.endswith("_") and isinstance(node, dict) and "array" in node:
                array, found = np.load(archive.open(node["array"])), getattr(model, field)
                assert found.dtype == array.dtype, field
                if array.dtype.kind == "f":
                    np.testing.assert_allclose(dense(found), array, atol=1e-12, err_msg=field)
                else:
                    np.testing.assert_array_equal(found, array, err_msg=field)


@pytest.mark.parametrize("version, name", [(v, name) for v in VERSIONS for name in CASES_OF[v]])
def test_files_open_on_every_instruction_set_and_save_again(name, version, simd, tmp_path):
    model = wm.load(FOLDER / f"version_{version}" / f"{name}.wm")
    assert_whole(model, name, version)
    wm.save(model, tmp_path / "again.wm")
    assert_whole(wm.load(tmp_path / "again.wm"), name, version)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("route", ["pickle", "joblib", "mapped"])
def test_pickles_and_dumps_open(version, route):
    folder = FOLDER / PICKLES.get(version, f"version_{version}")
    if route == "pickle":
        models = pickle.loads((folder / "models.pickle").read_bytes())
    else:
        models = joblib.load(folder / "models.joblib", "r" if route == "mapped" else None)
    assert models.keys() == set(CASES_OF[version]) - NOT_PICKLED
    for name, model in models.items():
        assert_whole(model, name, version)


@pytest.mark.parametrize("version", VERSIONS)
def test_classes_are_where_pickles_look_for_them(version):
    classes = pickle.loads((FOLDER / f"version_{version}" / "classes.pickle").read_bytes())
    assert {wm.SVC, wm.PathSearchCV} < set(classes) <= set(ESTIMATORS.values())


@pytest.mark.parametrize(
    "module, name",
    [
        ("_config", "show_config"),
        ("_kernels", "kernel_matrix"),
        ("_saving.archive", "load"),
        ("_saving.archive", "save"),
        ("_singular_values", "low_rank"),
        ("_singular_values", "singular_values"),
        ("_subspace", "projection_distances"),
    ],
)
def test_functions_are_where_pickles_look_for_them(module, name):
    """A model may hold one, as its kernel or in a `FunctionTransformer`."""
    function = getattr(wm, name)
    assert pickle.loads(f"cwidemargin.{module}\n{name}\n.".encode()) is function
    assert pickle.dumps(function, 0).startswith(f"cwidemargin\n{name}\n".encode())


def test_version_1_opens_with_whatever_had_been_assigned():
    model, X = fitted("nu_svc")
    edits = {"classes_": ["c", "a", "b"], "intercept_": model.intercept_.astype("f4")}
    old = wm.NuSVC.__new__(wm.NuSVC)
    old.__setstate__(model.__getstate__() | edits | {"code_": model.code_, "_format_version": 1})
    assert old.predict(X).tolist() == np.array(edits["classes_"])[model.predict(X)].tolist()


@pytest.mark.parametrize("name", CASES)
def test_a_new_pickle_names_no_private_module(name):
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(fitted(name)[0]))]
    assert {word for word in words if str(word).startswith("widemargin")} == {"widemargin"}
