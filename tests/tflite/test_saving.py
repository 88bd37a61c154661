"""Loaded models, saved again."""

import io
import zipfile
from dataclasses import replace

import flatbuffers
import jax
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import acl_jax as acl
from acl_jax.graph.ir import Module
from acl_jax.tflite.packed import with_packed_files
from acl_jax.tflite.reader import read
from acl_jax.tflite.records import ModelRecord, OperatorRecord, SignatureRecord, TensorRecord
from acl_jax.tflite.writer import write
from tests.support import data
from tests.support.classifiers import image_classifier
from tests.support.litert import LiteRT

ONES = np.ones(2, np.float32)
# (x + a) * b, where a and b share a buffer.
SHARING = ModelRecord(
    tensors=(
        TensorRecord("x", (1, 2), "FLOAT32", shape_signature=(-1, 2)),
        TensorRecord("unused", (7,), "INT16"),
        TensorRecord("b", (2,), "FLOAT32", buffer=1),
        TensorRecord("a", (2,), "FLOAT32", buffer=1),
        TensorRecord("y", (1, 2), "FLOAT32", shape_signature=(-1, 2)),
        TensorRecord("sum", (1, 2), "FLOAT32", shape_signature=(-1, 2)),
    ),
    operators=(OperatorRecord("ADD", (0, 3), (5,), "AddOptions"), OperatorRecord("MUL", (5, 2), (4,), "MulOptions")),
    inputs=(0,),
    outputs=(4,),
    buffers=(b"", ONES.tobytes(), b"ours"),
    description="by hand",
    metadata=(("note", 2),),
    signatures=(SignatureRecord("predict", (("features", 0),), (("score", 4),)),),
)
LABELS = {"labels.txt": b"cat\ndog\n"}


def resaved(model, tmp_path):
    acl.save(model, tmp_path / "saved.tflite")
    return (tmp_path / "saved.tflite").read_bytes()


def changed(file, **changes):
    graph = acl.load(file).compiled.source
    graph = replace(graph, **{name: change(getattr(graph, name)) for name, change in changes.items()})
    return acl.Model(Module(graph, file))


def everything_in(file):
    """The file as LiteRT's own bindings unpack it, less what is absent or empty, and its archive as `zipfile` does."""

    def plain(value):
        if isinstance(value, np.ndarray):
            return value.tobytes()
        if isinstance(value, list):
            return [plain(item) for item in value]
        if hasattr(value, "__dict__"):
            return {name: kept for name, field in vars(value).items() if (kept := plain(field))}
        return value

    model = schema.ModelT.InitFromPackedBuf(file)
    for operator in (operator for subgraph in model.subgraphs for operator in subgraph.operators):
        code = model.operatorCodes[operator.opcodeIndex]
        operator.opcodeIndex = (max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode, code.version)
    model.operatorCodes = None
    archive = zipfile.ZipFile(io.BytesIO(file)) if zipfile.is_zipfile(io.BytesIO(file)) else None
    return plain(model), archive and {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("path", data.files("models", "*.tflite"))
def test_a_real_model_keeps_everything_and_gives_its_outputs(path, tmp_path):
    model = acl.load(path, optimize=False)
    file = resaved(model, tmp_path)
    assert everything_in(file) == everything_in(path.read_bytes())
    inputs = [np.random.default_rng(0).integers(0, 128, info.shape).astype(info.dtype) for info in model.inputs]
    for ours, original in zip(LiteRT(file)(*inputs), LiteRT(path)(*inputs), strict=True):
        np.testing.assert_array_equal(ours, original, strict=True)


def test_signatures_metadata_packed_files_and_other_subgraphs_are_kept(tmp_path):
    second = SignatureRecord("again", (("in", 0),), (("out", 4),), subgraph=1)
    record = replace(SHARING, other_subgraphs=(SHARING,), signatures=(*SHARING.signatures, second))
    original = with_packed_files(write(record), LABELS)
    file = resaved(acl.load(original), tmp_path)
    assert everything_in(file) == everything_in(original)
    assert everything_in(file)[1] == LABELS
    interpreter = LiteRT(file).interpreter
    assert interpreter.get_input_details()[0]["shape_signature"].tolist() == [-1, 2]
    assert interpreter.get_signature_runner("predict")(features=ONES[None])["score"].tolist() == [[2, 2]]
    assert interpreter.get_signature_runner("again")(**{"in": ONES[None]})["out"].tolist() == [[2, 2]]


@pytest.mark.parametrize(("new", "expected"), [({3: 4}, 5), ({2: 4}, 8), ({2: 3, 3: 4}, 15)])
def test_a_changed_constant_leaves_the_others_of_its_buffer_alone(new, expected, tmp_path):
    model = changed(write(SHARING), constants=lambda old: old | {index: ONES * value for index, value in new.items()})
    file = resaved(model, tmp_path)
    assert LiteRT(file)(ONES[None])[0].tolist() == [[expected] * 2]
    record = read(file)
    assert [tensor.name for tensor in record.tensors] == [tensor.name for tensor in SHARING.tensors]
    assert (record.metadata, record.buffers[2]) == (SHARING.metadata, b"ours")


def test_a_changed_graph_is_saved_as_it_now_is_with_its_packed_files(tmp_path):
    file = resaved(changed(with_packed_files(write(SHARING), LABELS), outputs=lambda _: (5,)), tmp_path)
    assert [operator.code for operator in read(file).operators] == ["ADD"]
    assert LiteRT(file)(ONES[None])[0].tolist() == [[2, 2]]
    assert everything_in(file)[1] == LABELS


def test_a_model_can_be_saved_over_its_own_file(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(write(SHARING))
    model = acl.load(path)
    acl.save(model, str(path))
    assert model(ONES[None]).tolist() == acl.load(path)(ONES[None]).tolist() == [[2, 2]]
    assert list(tmp_path.iterdir()) == [path]


def test_parts_that_cannot_be_kept_stop_the_save(tmp_path):
    file = schema.ModelT.InitFromPackedBuf(write(replace(SHARING, other_subgraphs=(SHARING,))))
    file.subgraphs[1].tensors[1].externalBuffer = 1
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), b"TFL3")
    model = acl.load(builder.Output())
    with pytest.raises(acl.UnsupportedError, match=r"without losing .* values are in another file"):
        resaved(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_model_whose_leaves_were_changed_is_not_saved_with_the_old_ones(tmp_path):
    model = acl.load(write(SHARING))
    assert resaved(jax.device_put(model), tmp_path) == resaved(model, tmp_path)
    with pytest.raises(acl.ValidationError, match="leaves were changed"):
        resaved(jax.tree.map(lambda leaf: leaf * 2, model), tmp_path)


def test_exchanged_arguments_are_refused(tmp_path):
    with pytest.raises(acl.ValidationError, match=r"model must be an acl\.Model, got str"):
        acl.save(str(tmp_path / "model.tflite"), acl.load(write(SHARING)))


def test_buffers_are_aligned_for_kernels_that_read_them_in_place():
    file = write(replace(SHARING, buffers=(b"", ONES.tobytes(), b"odd", b"x" * 21)))
    start = np.frombuffer(file, np.uint8).ctypes.data
    assert [(np.frombuffer(buffer, np.uint8).ctypes.data - start) % 16 for buffer in read(file).buffers[1:]] == [0] * 3


@pytest.mark.parametrize("optimize", [True, False])
def test_a_model_of_another_s_graph_keeps_its_packed_files(optimize, tmp_path):
    acl.save(image_classifier(), path := tmp_path / "model.tflite")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat")
    acl.save(acl.Model(acl.load(path, optimize=optimize).graph, rounding="acl"), path)
    assert zipfile.Path(path, "labels.txt").read_text() == "cat"
