"""Damaged files, external data, and what cannot be run."""

import contextlib

import numpy as np
import onnx
import pytest

import acl_jax as acl
from tests.support.onnx_files import EXPORTED, onnx_model

W = np.arange(1200, dtype=np.float32).reshape(3, 400)


def with_external_data(folder, **changes):
    folder.mkdir()
    model = onnx_model("g (float[1, 3] x) => (float[1, 400] y) { y = MatMul(x, w) }", w=W)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.data")
    for entry in model.graph.initializer[0].external_data:
        entry.value = changes.get(entry.key, entry.value)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_read_from_the_model_s_folder(tmp_path):
    path = with_external_data(tmp_path / "a")
    np.testing.assert_array_equal(acl.load(path)(np.ones((1, 3), np.float32)), W.sum(0, keepdims=True))
    with pytest.raises(acl.ModelError, match="path"):
        acl.load(path.read_bytes())


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_elsewhere_is_refused(way, tmp_path):
    (outside := tmp_path / "outside.data").write_bytes(W.tobytes())
    location = {"parent": "../outside.data", "absolute": str(outside), "link": "link.data"}[way]
    path = with_external_data(tmp_path / "a", location=location)
    (path.parent / "link.data").symlink_to(outside)
    with pytest.raises(acl.ModelError, match="outside"):
        acl.load(path)


@pytest.mark.parametrize("changes", [{"location": "gone"}, {"offset": "8"}, {"offset": "-1"}, {"length": "x"}], ids=str)
def test_missing_external_data_is_refused(changes, tmp_path):
    with pytest.raises(acl.ModelError):
        acl.load(with_external_data(tmp_path / "a", **changes))


def test_all_that_cannot_be_run_is_named_at_once():
    model = onnx_model("g (float[4] x) => (int64[1, N] a, float[M] b) { a = NonZero(x) b = Unique(x) }")
    with pytest.raises(acl.UnsupportedError, match=r"NonZero.*Unique"):
        acl.load(model.SerializeToString())


def test_a_file_that_is_cut_short_is_refused():
    whole = (EXPORTED / "unet.onnx").read_bytes()
    for length in range(1, len(whole) - 40, 997):
        with pytest.raises(acl.ModelError):
            acl.load(whole[:length])


@pytest.mark.parametrize("name", ["unet_traced", "yolo", "lstm_traced"])
def test_a_mutant_is_refused_or_loads(name):
    model, rng, loaded = onnx.load(EXPORTED / f"{name}.onnx"), np.random.default_rng(0), 0
    nodes = [node.SerializeToString() for node in model.graph.node]
    whole = model.SerializeToString()
    for _ in range(60):
        node, mutant = nodes[rng.integers(len(nodes))], bytearray(whole)
        mutant[whole.index(node) + len(node) - 1 - rng.integers(min(len(node), 80))] = rng.choice(
            [0, 1, 3, 9, 127, 255]
        )
        with contextlib.suppress(acl.ModelError):
            loaded += bool(acl.load(bytes(mutant)).outputs)
    assert 0 < loaded < 60
