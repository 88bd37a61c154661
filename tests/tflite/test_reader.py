"""Files that are mistaken, damaged, or past a limit."""

import gzip
import io
import struct
import tracemalloc
import zipfile
from dataclasses import replace
from itertools import product

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import acl_jax as acl
from acl_jax.core import limits
from acl_jax.tflite.packed import packed_files, with_packed_files
from acl_jax.tflite.reader import read
from acl_jax.tflite.records import ModelRecord, OperatorRecord, QuantizationRecord, SignatureRecord, TensorRecord
from acl_jax.tflite.writer import write
from tests.support.exports import ARITHMETIC, MOVEMENT, saved
from tests.support.litert import LiteRT


def scaled(*scales, zero_points=(0,), axis=0):
    return QuantizationRecord(np.array(scales), np.array(zero_points), axis)


# y = x + [1, 2]
ADD = ModelRecord(
    tensors=tuple(TensorRecord(name, (1, 2), "INT8", int(name == "c"), scaled(1.0)) for name in "xcy"),
    operators=(OperatorRecord("ADD", (0, 1), (2,), "AddOptions"),),
    inputs=(0,),
    outputs=(2,),
    buffers=(b"", b"\1\2"),
)


def with_tensor(index, record=ADD, **changes):
    tensors = list(record.tensors)
    tensors[index] = replace(tensors[index], **changes)
    return replace(record, tensors=tuple(tensors))


def with_operator(record=ADD, **changes):
    return replace(record, operators=(replace(record.operators[0], **changes),))


def with_options(case, **options):
    record = read(saved(case))
    return with_operator(record, options={**record.operators[0].options, **options})


def repacked(edit):
    """ADD, changed through LiteRT's own bindings in a way that records cannot express."""
    model, builder = schema.ModelT.InitFromPackedBuf(write(ADD)), flatbuffers.Builder()
    edit(model, model.subgraphs[0])
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def zipped(files, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return stream.getvalue()


MISTAKES = [
    (b"", "the model is empty"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer.*git lfs pull"),
    (b"/annex/objects/SHA256E-s9--00.tflite\n", "git-annex pointer"),
    (b"\n\n<!DOCTYPE html>\n<html>", "an HTML or XML page"),
    (zipped({"model.tflite": write(ADD)}), "a zip archive; unpack it"),
    (gzip.compress(write(ADD), mtime=0), "a gzip or tar archive"),
    (zipped({"metadata.json": '{"keras_version": "3.0"}', "config.json": "{}"}), "a Keras model"),
    (b"\x89HDF\r\n\x1a\n\0\0", "a Keras model"),
    (zipped({"archive/data.pkl": b""}), "a PyTorch checkpoint"),
    (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0", "an ONNX model"),
    (b"\x08\x01\x12\x80\x80\x01", "a TensorFlow SavedModel"),
    (b"\xff\xd8\xff\xe0\0\x10JFIF", "an image"),
    (b"some other file", "bytes 4 to 8 must be b'TFL3', got b' oth'"),
    (write(with_operator(code="CUSTOM", custom_code="edgetpu-custom-op")), "compiled for the Edge TPU"),
    (write(with_operator(code="CUSTOM", custom_code="ethos-u")), "compiled for Ethos-U by Vela"),
]


@pytest.mark.parametrize(("contents", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistaken_file_is_named(contents, message, tmp_path):
    (tmp_path / "model.tflite").write_bytes(contents)
    with pytest.raises(acl.ModelError, match=rf"model\.tflite: .*{message}"):
        acl.load(tmp_path / "model.tflite")


def test_a_path_that_is_not_a_file_is_named(tmp_path):
    for path, message in {tmp_path: "a folder", tmp_path / "absent": "No such file", "TFL3\0": "NUL"}.items():
        with pytest.raises(acl.ModelError, match=message):
            acl.load(path)


DAMAGE = {
    "operator 0 refers to tensor 3": with_operator(inputs=(0, 3)),
    "operator 0 refers to tensor -1": with_operator(outputs=(-1,)),
    "inputs and outputs refers to tensor -2": replace(ADD, outputs=(-2,)),
    "tensor 1 refers to buffer 2": with_tensor(1, buffer=2),
    "metadata 'm' refers to buffer 9": replace(ADD, metadata=(("m", 9),)),
    "signature 's' refers to tensor 7": replace(ADD, signatures=(SignatureRecord("s", (("x", 7),), ()),)),
    "signature 's' refers to subgraph 1": replace(ADD, signatures=(SignatureRecord("s", (), (), 1),)),
    "no outputs": replace(ADD, outputs=()),
    "two of its inputs": replace(ADD, inputs=(0, 0)),
    "takes 3 bytes, got 2": with_tensor(1, shape=(3,)),
    "tensor 0: shape": with_tensor(0, shape=(-7, 2)),
    "input 1 is missing": with_operator(inputs=(0,)),
    "it takes 2 inputs, not 3": with_operator(inputs=(0, 1, 1)),
    "same type": with_tensor(1, type="UINT8"),
    "fused_activation_function must be one of": with_operator(options={"fused_activation_function": 99}),
    "tensor 2 is read before it is written": with_operator(inputs=(0, 2)),
    "already has a value": replace(ADD, operators=ADD.operators * 2),
    "finite and positive as a float32, got 0": with_tensor(0, quantization=scaled(0.0)),
    "finite and positive as a float32, got nan": with_tensor(2, quantization=scaled(np.nan)),
    "zero_point must be in": with_tensor(0, quantization=scaled(1.0, zero_points=(200,))),
    "3 zero points for 2 scales": with_tensor(1, quantization=scaled(1, 1, zero_points=(0, 0, 0), axis=1)),
    "has 3 scales": with_tensor(1, quantization=scaled(1, 1, 1, axis=1)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_described(message):
    with pytest.raises(acl.ModelError, match=message):
        acl.load(write(DAMAGE[message]))


def test_a_pool_that_could_not_apply_its_activation_is_refused_when_it_is_loaded():
    record = read(saved(lambda m: m.pool2d(m.nhwc(), "max", 2, activation="relu"), "uint8"))
    unquantized = replace(record, tensors=tuple(replace(tensor, quantization=None) for tensor in record.tensors))
    with pytest.raises(acl.ModelError, match="needs a quantization"):
        acl.load(write(unquantized), optimize=False)


EDITS = {
    "schema version must be 3, got 4": lambda model, _: setattr(model, "version", 4),
    "no subgraph": lambda model, _: setattr(model, "subgraphs", []),
    "refers to opcode 5": lambda _, graph: setattr(graph.operators[0], "opcodeIndex", 5),
    "operator builtin 9999": lambda model, _: setattr(model.operatorCodes[0], "builtinCode", 9999),
    "tensor type number 99": lambda _, graph: setattr(graph.tensors[2], "type", 99),
    "sparse axes": lambda _, graph: setattr(graph.tensors[1], "sparsity", schema.SparsityParametersT()),
    "INT8 with blockwise": lambda _, graph: setattr(graph.tensors[1].quantization, "detailsType", 2),
    "after the flatbuffer lies outside": lambda model, _: vars(model.buffers[1]).update(offset=64, size=2**63),
}


@pytest.mark.parametrize("message", EDITS)
def test_what_records_cannot_hold_is_refused(message):
    with pytest.raises(acl.ModelError, match=message):
        acl.load(repacked(EDITS[message]))


def test_a_file_cut_anywhere_is_refused():
    file = write(ADD)
    for length in range(8, file.rindex(b"\1\2") + 2):
        with pytest.raises(acl.ModelError, match="truncated or damaged"):
            read(file[:length])


def test_a_buffer_after_the_flatbuffer_is_read_and_saved(tmp_path):
    flatbuffer = repacked(lambda model, _: vars(model.buffers[1]).update(data=None, offset=1024, size=2))
    file, x = flatbuffer.ljust(1024, b"\0") + b"\5\6", np.int8([[10, 20]])
    model = acl.load(file)
    acl.save(model, tmp_path / "saved.tflite")
    results = model(x), LiteRT(file)(x)[0], LiteRT(tmp_path / "saved.tflite")(x)[0]
    assert [result.tolist() for result in results] == [[[15, 26]]] * 3


def test_options_of_another_operator_are_ignored_as_in_litert():
    file = write(with_operator(options_type="MulOptions", options={"fused_activation_function": 1}))
    x = np.int8([[-10, 20]])
    assert acl.load(file)(x).tolist() == LiteRT(file)(x)[0].tolist() == [[-9, 22]]


def chain(count, shape, constant=b"\1"):
    """`count` ADDs, which all read one constant."""
    tensors = [replace(ADD.tensors[1], shape=(len(constant),)), *[replace(ADD.tensors[0], shape=shape)] * (count + 1)]
    operators = [OperatorRecord("ADD", (index, 0), (index + 1,)) for index in range(1, count + 1)]
    return ModelRecord(tuple(tensors), tuple(operators), (1,), (count + 1,), (b"", constant))


def with_many_operators():
    """The count alone must stop the reader: the operators that it promises are not there."""
    file = bytearray(write(ADD) + bytes(4 * limits.MAX_OPERATORS))
    table = schema.Model.GetRootAs(file).Subgraphs(0)._tab
    struct.pack_into("<I", file, table.Vector(table.Offset(10)) - 4, limits.MAX_OPERATORS + 1)
    return bytes(file)


def with_one_name_for_all():
    file = bytearray(write(with_tensor(0, chain(100, (1,)), name="n" * 100_000)))
    graph = schema.Model.GetRootAs(file).Subgraphs(0)
    first, vector = graph.Tensors(0)._tab.Pos, graph._tab.Vector(graph._tab.Offset(4))
    for entry in range(vector, vector + 4 * graph.TensorsLength(), 4):
        struct.pack_into("<I", file, entry, first - entry)
    return bytes(file)


def pool(m):
    return m.pool2d(m.nhwc(), "max", 3, padding="SAME", stride=1)


def conv3d(m):
    return m.conv3d(m.x(1, 3, 3, 3, 1), m.w(2, 2, 2, 1, 1), padding="SAME")


def with_vast_weights():
    """As an input, they take no room in the file."""
    record = read(saved(lambda m: m.conv2d(m.x(1, 2, 2, 1), m.x(1, 3, 3, 1), padding="SAME", weights_layout="OHWI")))
    return with_tensor(1, record, shape=(1, 2**14, 2**14, 1))


PAST_LIMITS = {
    "100,001 operators": with_many_operators,
    "far more than its": with_one_name_for_all,
    "Tensor.shape has 9 entries": lambda: write(with_tensor(0, shape=(1,) * 9)),
    "tensor 0 of shape": lambda: write(with_tensor(0, shape=(2**30, 2))),
    r"tensor 0 of shape \(0,": lambda: write(with_tensor(0, shape=(0, 2**31 - 1, 2**31 - 1, 2))),
    "tensor 2 of shape": lambda: write(with_tensor(0, shape=(2**29 + 1, 1))),
    "computed up to here": lambda: write(chain(17, (2**30,))),
    "bytes of constants": lambda: write(chain(1025, (1,), bytes(2**22))),
    "2147483647x1 pixels of each": lambda: write(with_options(lambda m: m.up(), stride_h=2**31 - 1)),
    "times its 1,000 taps": lambda: write(with_options(lambda m: m.up((1000, 1, 1, 4)), stride_h=10_000)),
    "window has 268,435,456 taps": lambda: write(with_vast_weights()),
    "window has 20,000 taps": lambda: write(with_options(pool, filter_width=20_000)),
    "its padded input": lambda: write(
        with_options(lambda m: m.conv(padding="SAME"), dilation_h_factor=30_000, dilation_w_factor=30_000)
    ),
    r"padded input \(1, 30003,": lambda: write(
        with_options(conv3d, dilation_d_factor=30_000, dilation_w_factor=30_000)
    ),
}


def peak_bytes_of_refusal(file, message):
    load = acl.load  # Imported on first use, which must not be measured.
    tracemalloc.start()
    try:
        with pytest.raises(acl.ModelError, match=message):
            load(file)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("message", PAST_LIMITS)
def test_a_limit_refuses_before_the_allocation(message):
    assert peak_bytes_of_refusal(PAST_LIMITS[message](), message) < 8 * limits.MIB


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.tflite").open("wb") as file:
        file.write(write(ADD))
        file.truncate(limits.MAX_FILE_BYTES + 1)  # A hole, which takes no room.
    with pytest.raises(acl.ModelError, match="takes 2,147,483,648 bytes; the limit is"):
        acl.load(tmp_path / "huge.tflite")


def unpacked(file):
    return packed_files(read(file).data)


def test_packed_files_are_found_however_they_were_appended():
    files = {"labels.txt": b"cat\n" * 50, "../größen.txt": b""}
    assert unpacked(with_packed_files(write(ADD), files)) == files
    assert unpacked(write(ADD) + zipped({"folder/": b""} | files, zipfile.ZIP_DEFLATED)) == files
    assert unpacked(write(ADD)) == {}
    assert unpacked(write(replace(ADD, buffers=(b"", b"\1\2", zipped(files))))) == {}


def test_bad_packed_files_are_refused_only_when_they_are_wanted():
    archive = zipped({"labels.txt": b"cat\n"})
    claiming = bytearray(archive)
    struct.pack_into("<I", claiming, archive.index(b"PK\1\2") + 24, limits.MAX_PACKED_BYTES + 1)
    for message, packed in {
        "damaged: Bad CRC": archive.replace(b"cat", b"cot"),
        "take 268,435,457 bytes": claiming,
        "1,001 packed files": zipped({str(number): b"" for number in range(limits.MAX_PACKED_FILES + 1)}),
        "stored or deflated": zipped({"labels.txt": b""}, zipfile.ZIP_BZIP2),
    }.items():
        assert acl.load(write(ADD) + packed).outputs[0].name == "y"
        with pytest.raises(acl.ModelError, match=message):
            unpacked(write(ADD) + packed)


def test_an_archive_damaged_anywhere_gives_files_or_a_model_error():
    archive, refused = zipped({"labels.txt": b"cat\n" * 9, "é": b"1"}, zipfile.ZIP_DEFLATED), 0
    record = read(write(ADD))
    for position, value in product(range(len(archive)), (0, 1, 0x80, 0xFF)):
        damaged = archive[:position] + bytes([value]) + archive[position + 1 :]
        try:
            write(replace(record, data=record.data + damaged))
        except acl.ModelError:
            refused += 1
    assert refused > len(archive)


def with_detection_options(**changes):
    record = read(saved(ARITHMETIC["detection"]))
    options = flexbuffers.Loads(record.operators[0].custom_options) | changes
    return write(with_operator(record, custom_options=bytes(flexbuffers.Dumps(options))))


HUGE = 2**27
COUNTS = {
    "unstack": lambda: write(with_tensor(0, with_options(MOVEMENT["unstack"], num=HUGE), shape=(2, HUGE))),
    "detections": lambda: with_detection_options(max_detections=HUGE),
    "classes": lambda: with_detection_options(num_classes=HUGE),
    "classes for each detection": lambda: with_detection_options(max_classes_per_detection=HUGE),
}


@pytest.mark.parametrize("case", COUNTS)
def test_a_huge_count_is_refused_before_anything_is_counted_out(case):
    assert peak_bytes_of_refusal(COUNTS[case](), None) < 8 * limits.MIB
