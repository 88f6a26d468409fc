"""A damaged or inconsistent file is refused by `load`, or else gives a model that works."""

import io
import json
import pickle
import warnings
import zipfile
from inspect import signature

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.stored_models import CASES, ROWS, assert_same_outputs, fitted, outputs

import widemargin as wm
from widemargin._base.estimator import MALFORMED
from widemargin.io._registry import restore, state_of

MISSING = object()
WRONG_VALUES = [None, "text", -1, 0, 2**40, 1.5, np.nan, (), np.zeros(2)]


@pytest.fixture
def path(tmp_path):
    wm.save(fitted("svr")[0], tmp_path / "model.wm")
    return tmp_path / "model.wm"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def edit_document(path, change):
    members = members_of(path)
    document = json.loads(members["model.json"])
    change(document)
    rewrite(path, members | {"model.json": json.dumps(document)})


def test_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 23), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"truncated|empty"):
            wm.load(path)


def test_no_flipped_byte_changes_the_model(path):
    whole, expected, n_refused = path.read_bytes(), outputs(wm.load(path), ROWS), 0
    places = range(0, len(whole), 13)
    for place in places:
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        try:
            model = wm.load(path)
        except ValueError as error:
            assert "model.wm" in str(error)
            n_refused += 1
        else:
            assert_same_outputs(outputs(model, ROWS), expected)
    assert n_refused > len(places) / 2


def test_other_files_are_named_as_such(path):
    path.write_bytes(pickle.dumps(wm.SVC()))
    with pytest.raises(ValueError, match=r"not a widemargin model file.*joblib\.load"):
        wm.load(path)
    rewrite(path, {"notes.txt": "hello"})
    with pytest.raises(ValueError, match="not a widemargin model file"):
        wm.load(path)
    with path.open("wb") as file:
        np.savez_compressed(file, np.zeros(10**5))
    with pytest.raises(ValueError, match="not a widemargin model file"):
        wm.load(path)


@pytest.mark.parametrize(("version", "cause"), [(3, "Upgrade"), (None, "no valid"), ("1", "valid")])
def test_other_versions_are_refused(version, cause, path):
    state = wm.load(path).__getstate__() | {"_format_version": version}
    with pytest.raises(ValueError, match=cause):
        wm.SVR().__setstate__(state)
    edit_document(path, lambda document: document.update(version=version))
    with pytest.raises(ValueError, match=cause):
        wm.load(path)


@pytest.mark.parametrize(
    "node",
    [
        3,
        {"estimator": ["save", {}]},
        {"sklearn": ["GridSearchCV", {}]},
        {"estimator": ["SVC", {}]},
        {"array": "absent.npy"},
        {"scalar": ["O", 1]},
        {"objects": [[2**40], []]},
        {"set": []},
        {},
    ],
)
def test_malformed_documents_are_refused(node, path):
    edit_document(path, lambda document: document.update(model=node))
    with pytest.raises(ValueError, match="is damaged"):
        wm.load(path)


@pytest.mark.parametrize("name", ["predict", "_stored"])
def test_a_field_cannot_replace_part_of_the_class(name, path):
    edit_document(path, lambda document: document["model"]["estimator"][1].update({name: 1}))
    with pytest.raises(ValueError, match="not a field"):
        wm.load(path)


def test_a_random_state_out_of_range_is_refused(path):
    wm.save(wm.SVC(random_state=np.random.RandomState(0)), path)
    members = members_of(path)
    rewrite(path, members | {"model.json": members["model.json"].replace(b"624]", b"99999]")})
    with pytest.raises(ValueError, match="random_state"):
        wm.load(path)


@pytest.mark.parametrize(
    ("descr", "shape", "cause"), [("|O", (1,), "pickled"), ("<f8", (2**50,), "claims")]
)
def test_array_headers_are_not_believed(descr, shape, cause, path):
    members, header = members_of(path), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    rewrite(path, members | {list(members)[1]: header.getvalue() + bytes(8)})
    with pytest.raises(ValueError, match=cause):
        wm.load(path)


def spoiled_arrays(array):
    yield from (array[None], array[:0], array[:-1], array[..., :-1], array.ravel(), array.T)
    yield from (np.concatenate([array, array], axis) for axis in (0, -1))
    yield from (array.tolist(), array.astype(str), array.astype(object), np.zeros_like(array))
    if array.dtype.kind in "biuf" and array.size:
        yield from (
            array.astype(dtype) for dtype in (np.float32, np.int8, np.uint64, bool, complex)
        )
        for value in [np.nan, np.inf] if array.dtype.kind == "f" else [-1, 0, 100]:
            for place in (0, -1):
                changed = array.copy()
                changed.flat[place] = value
                yield changed
        if array.ndim == 2:
            yield sp.csr_array(array)


def spoiled(value):
    """Wrong values of other types, and near misses of the value's own."""
    yield from WRONG_VALUES
    if isinstance(value, np.ndarray):
        yield from spoiled_arrays(value)
    elif sp.issparse(value):
        yield from (value[:-1], value[:, :-1], value.tocsc(), value.astype(np.float32))
        for part in ("data", "indices", "indptr"):
            for array in spoiled_arrays(getattr(value, part)):
                changed = value.copy()
                setattr(changed, part, array)
                yield changed
    elif isinstance(value, tuple):
        yield from (value[:-1], value + value)
        for place, item in enumerate(value):
            yield from ((*value[:place], wrong, *value[place + 1 :]) for wrong in spoiled(item))
    elif isinstance(value, str):
        yield from ("linear", "rbf", "precomputed", "ovo", "ovr", "tree")
    elif type(value) is int:
        yield from (value + 1, value - 1, float(value))


def fault_of(model, X, expected):
    """What is wrong with the outputs of a model that was accepted, if anything."""
    try:
        found = outputs(model, X)
        for name in ("coef_", "dual_coef_"):
            getattr(model, name, None)
    except MemoryError:  # the dual coefficients of 2**40 samples, which is no inconsistency
        return None
    except Exception as error:
        # A model of another width is consistent, and rightly refuses these samples.
        if isinstance(error, ValueError) and ("of X" in str(error) or "X has" in str(error)):
            return None
        return repr(error)
    for method, values in found.items():
        if len(values) != len(expected[method]) or values.ndim != expected[method].ndim:
            return f"{method} has shape {values.shape}"
        if expected[method].dtype.kind == "f" and not np.isfinite(values).all():
            return f"{method} is not finite"
    return None


@pytest.mark.parametrize("name", CASES)
def test_each_spoiled_field_is_refused_or_harmless(name):
    model, X = fitted(name)
    state, expected, faults, n_refused = state_of(model), outputs(model, X), {}, 0
    parameters = signature(type(model)).parameters
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for field, value in state.items():
            for wrong in [MISSING, *(WRONG_VALUES if field in parameters else spoiled(value))]:
                changed = {k: v for k, v in (state | {field: wrong}).items() if v is not MISSING}
                try:
                    loaded = restore(type(model), changed)
                except MALFORMED:  # which `load` reports as a damaged file
                    n_refused += 1
                    continue
                if fault := fault_of(loaded, X, expected):
                    faults.setdefault(field, f"{wrong!r:.50}: {fault:.90}")
    assert not faults, "\n".join(f"{field} = {fault}" for field, fault in faults.items())
    assert n_refused > len(state)


@pytest.mark.parametrize("part", ["indices", "indptr"])
def test_sparse_indices_out_of_range_are_refused(part, path, monkeypatch):
    model = fitted("svc_sparse")[0]
    state = model.__getstate__()
    getattr(state["support_vectors_"], part)[1] = 10**6
    monkeypatch.setattr(wm.SVC, "__getstate__", lambda model: state)
    wm.save(model, path)
    with pytest.raises(ValueError, match="is damaged"):
        wm.load(path)
