"""The operator versions that `save` writes."""

from dataclasses import replace

import pytest

from acl_jax.tflite.export.versions import version
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.reader import read
from acl_jax.tflite.writer import write
from tests.support import data
from tests.support.exports import saved
from tests.support.litert import LiteRT
from tests.support.operator_cases import NAMES_AND_TYPES, make_case
from tests.support.operator_files import File

# From `op_version.cc`: (operator, type, version, a graph that ends in it).
EXPECTED = [
    ("CONV_2D", "float32", 1, lambda m: m.conv()),
    ("CONV_2D", "int8", 3, lambda m: m.conv()),
    ("CONV_2D", "float32", 6, lambda m: m.conv2d(m.nhwc(), m.w(3, 3, 2, 4), groups=2)),
    ("DEPTHWISE_CONV_2D", "float32", 1, lambda m: m.depthwise_conv2d(m.nhwc(), m.w(2, 2, 1, 4))),
    ("DEPTHWISE_CONV_2D", "float32", 2, lambda m: m.depthwise_conv2d(m.nhwc(), m.w(2, 2, 1, 4), dilation=(1, 2))),
    ("TRANSPOSE_CONV", "float32", 3, lambda m: m.up()),
    ("TRANSPOSE_CONV", "int8", 4, lambda m: m.up(activation="relu")),
    ("RESIZE_BILINEAR", "float32", 1, lambda m: m.resize_bilinear(m.nhwc(), 9, align_corners=True)),
    ("RESIZE_BILINEAR", "float32", 3, lambda m: m.resize_bilinear(m.nhwc(), 9, half_pixel_centers=True)),
    ("RESIZE_NEAREST_NEIGHBOR", "uint8", 3, lambda m: m.resize_nearest(m.nhwc(), 9, align_corners=True)),
    ("MUL", "int8", 2, lambda m: m.mul(m.x(1, 4), m.x(1, 4))),
    ("MUL", "uint8", 3, lambda m: m.mul(m.x(1, 4, scale=2), m.x(1, 4), out_quant=m.q(0.05))),
    ("SUB", "float32", 3, lambda m: m.sub(m.x(1, 2, 1, 2, 2), m.x(1, 1, 2, 2, 2))),
    ("TRANSPOSE", "int8", 4, lambda m: m.transpose(m.x(1, 2, 3, 4, 5), (0, 4, 3, 2, 1))),
    ("LOGISTIC", "int8", 2, lambda m: m.activation(m.x(1, 4), "logistic", out_quant=m.q(1 / 256, -128))),
    ("FLOOR_DIV", "float32", 2, lambda m: m.floor_div(m.x(1, 4), m.x(1, 4))),
]


def versions(record):
    infos = to_graph(record).tensors
    return [
        version(each.code, [infos[i] for i in each.inputs if i != -1], infos[each.outputs[0]], each.options)
        for each in record.operators
    ]


@pytest.mark.parametrize(("code", "dtype", "expected", "case"), EXPECTED)
def test_a_saved_operator_has_the_version_of_its_newest_feature(code, dtype, expected, case):
    assert [each.version for each in read(saved(case, dtype)).operators if each.code == code] == [expected]


@pytest.mark.parametrize("name", ["mlperf_vww_int8", "mobilenet_v2_pytorch_int8"])
def test_they_are_the_converters(name):
    record = read(data.path(f"models/{name}.tflite").read_bytes())
    assert versions(record) == [each.version for each in record.operators]


def test_litert_knows_every_version():
    record = File(make_case(name, dtype, 0) for name, dtype in NAMES_AND_TYPES).record
    numbered = zip(record.operators, versions(record), strict=True)
    LiteRT(write(replace(record, operators=tuple(replace(each, version=number) for each, number in numbered))))
