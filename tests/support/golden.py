"""ACL's recorded layers and facts, as calls of acl_jax."""

import json
from typing import Any, NamedTuple

import numpy as np

import acl_jax as acl
from tests.support import data
from tests.support.convolutions import arranged

DTYPES = {
    "F32": np.float32,
    "F16": np.float16,
    "S32": np.int32,
    "S16": np.int16,
    "U8": np.uint8,
    "QASYMM8": np.uint8,
    "QASYMM8_SIGNED": np.int8,
    "QSYMM8_PER_CHANNEL": np.int8,
}


def records(file, section):
    found = json.loads(data.path(f"acl-golden/{file}.json").read_text())[section]
    assert found
    return found


def facts(section):
    """(given, expected, flag) for each record of a section of facts.json."""
    return [(record["given"], record["expect"], record.get("flag")) for record in records("facts", section)]


def padding_of(pad):
    return (pad["top"], pad["bottom"]), (pad["left"], pad["right"])


def info_from(described, layout=None, shape=None, axis=None):
    quant = None
    if "scale" in described:
        quant = acl.Quantization(described["scale"], described.get("offset", 0), axis)
    return acl.TensorInfo(shape or described["shape"], DTYPES[described["dtype"]], layout, quant)


class Call(NamedTuple):
    function: Any
    infos: dict  # x, and any w and bias.
    options: dict
    output: acl.TensorInfo


def call_from(params):
    """The layer that a record describes."""
    op, layout = params.get("op", "gemm_conv"), params["layout"]
    is_dense = op == "fully_connected"
    infos = {"x": info_from(params["input"], None if is_dense else layout)}
    output = info_from(params["output"], None if is_dense else layout)
    options = {"out_quant": output.quant, "rounding": "acl"}
    if not is_dense:
        options |= {"stride": params["stride_hw"], "padding": padding_of(params["pad"])}
    if op == "pool":
        options |= {"kind": params["pool_type"].lower(), "size": params["pool_size_hw"]}
        options |= {"ceil_mode": params["rounding_type"] == "CEIL", "exclude_padding": params["exclude_padding"]}
        return Call(acl.pool2d, infos, options, output)

    weights, shape = params["weights"], params["weights"]["shape"]
    if is_dense:
        function, order = acl.fully_connected, "OI"
    elif op == "depthwise":
        function, order, shape = acl.depthwise_conv2d, {"NHWC": "IHWO", "NCHW": "IOHW"}[layout], [1, *shape]
    else:
        function, order = acl.conv2d, {"NHWC": "OHWI", "NCHW": "OIHW"}[layout]
        options["groups"] = params.get("num_groups", 1)
    infos["w"] = info_from(weights, weights.get("layout"), shape, order.index("O"))
    if params.get("bias"):
        infos["bias"] = info_from(params["bias"])
    if activation := params["activation"]:
        options["activation"] = acl.Activation(activation["function"].lower(), activation["a"], activation["b"])
    options |= {"weights_layout": order, "precision": "highest"}
    return Call(function, infos, options | ({} if is_dense else {"dilation": params["dilation_hw"]}), output)


def load_case(path):
    """(call, operands by name, the file's arrays)."""
    with np.load(path) as file:
        arrays = dict(file)
    params = json.loads(str(arrays["params"]))
    call = call_from(params)
    values = {"x": arrays["input"], "w": arrays.get("weights"), "bias": arrays.get("bias")}
    if params["op"] == "fully_connected" and values["x"].ndim == 4:  # We flatten x in its own order.
        values["x"] = arranged(values["x"], params["layout"], params["weights_trained_layout"])
    operands = {
        name: acl.Tensor(values[name] if name == "x" else values[name].reshape(info.shape), info.layout, info.quant)
        for name, info in call.infos.items()
    }
    return call, operands, arrays


def assert_laid_out_as(info, expected):
    """ACL lists strides innermost first, and leaves 0 for the outer axes of length 1, where ours are whole."""
    padding = info.memory_padding
    assert [padding.top, padding.right, padding.bottom, padding.left] == expected["padding"]
    assert info.offset_first_element == expected["offset_first_element_in_bytes"]
    assert info.total_size == expected["total_size"]
    strides = [stride or info.total_size for stride in expected["strides_in_bytes"]]
    assert list(info.strides_in_bytes[::-1]) == strides[: info.ndim]
