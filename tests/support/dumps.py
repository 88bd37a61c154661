"""Small models to dump, and a device that knows a network only from a dump's files."""

import json
import math
from functools import cache

import numpy as np

import acl_jax as acl
from acl_jax.core.files import scratch_folder
from acl_jax.workflows.tensor_files import open_tensor
from tests.support import oracles
from tests.support.graphs import Sketch
from tests.support.oracles import high_multiply, quantized_multiplier, rounded_twice, rounding_shift

AWKWARD_NAME = '../x"*/ \x1b[2J\n#include <b>' + "n" * 700


@cache
def small_model():
    """Layers 0 to 6: conv2d, depthwise_conv2d, add, pool2d, reshape, fully_connected, softmax."""
    g = Sketch()
    x = g.input(acl.TensorInfo((1, 12, 10, 3), np.int8, quant=acl.Quantization(0.125, -7), name=AWKWARD_NAME))
    # Ratios of few bits give many ties, on which the roundings differ.
    scales = acl.Quantization(np.arange(4, 12) / 2**11, axis=-1)
    w = acl.Tensor(g.rng.integers(-9, 10, (3, 2, 3, 8), np.int8), quant=scales)
    bias, quant = g.rng.integers(-999, 999, 8, np.int32), acl.Quantization(2**-6, 5)
    x = g.conv2d(x, w, bias, stride=(2, 1), padding="SAME", out_quant=quant, name=f"{AWKWARD_NAME}0")
    y = g.conv(x, depthwise=True, outputs=8, padding="SAME", activation="relu", out_quant=acl.Quantization(0.03, -90))
    y = g.pool2d(g.add(x, y, out_quant=acl.Quantization(0.04, -20)), "max", 2)
    y = g.dense(g.reshape(y, (1, -1)))
    return acl.Model(g.build(g.softmax(y)))


def small_input(samples=2):
    return oracles.random_array(np.random.default_rng(0), (samples, 12, 10, 3), np.int8)


def read_tensor(path, like):
    with scratch_folder() as scratch:
        return open_tensor(path, like, scratch).read(0, like.size).reshape(like.shape)


def recompute(folder):
    """Check each layer's accumulators and output against NumPy on its dumped inputs; gives the kinds checked."""
    manifest = json.loads((folder / "manifest.json").read_text())
    tensors = manifest["tensors"]
    for layer in manifest["layers"]:
        files = {file["part"]: load(folder, file) for file in layer["files"]}
        operands = [tensors[str(tensor)] for tensor in layer["inputs"] if tensor is not None]
        steps = [load(folder, tensor).astype(np.int64) - _zero_point(tensor) for tensor in operands]
        scales = [tensor["quantization"] and tensor["quantization"]["scale"] for tensor in operands]
        output = tensors[str(layer["outputs"][0])]
        low, high = layer.get("clamp", (np.iinfo(output["dtype"]).min, np.iinfo(output["dtype"]).max))
        if "acc" in files:
            accumulators = _accumulate(layer, *steps)
            np.testing.assert_array_equal(accumulators, files["acc"])
            assert (files["multiplier"].tolist(), files["shift"].tolist()) == (layer["multiplier"], layer["shift"])
            result = _requantize(layer, accumulators, scales[0] * np.array(scales[1]) / _scale(output))
        else:
            result = _OTHERS[layer["kind"]](layer["options"], steps, scales, _scale(output))
        expected = np.clip(result + _zero_point(output), low, high).reshape(output["shape"])
        np.testing.assert_array_equal(files["output"], expected, err_msg=output["file"])
    return [layer["kind"] for layer in manifest["layers"]]


def load(folder, described):
    path, dtype = folder / described["file"], np.dtype(described["dtype"])
    if path.suffix == ".npy":
        return np.load(path)
    data = path.read_bytes()
    if path.suffix == ".hex":
        data = b"".join(bytes.fromhex(line)[::-1] for line in path.read_text().splitlines())
    return np.frombuffer(data, dtype.newbyteorder("<")).reshape(described["shape"])


def _zero_point(tensor):
    return tensor["quantization"]["zero_point"] if tensor["quantization"] else 0


def _scale(tensor):
    return tensor["quantization"]["scale"]


def _accumulate(layer, x, w, bias=0):
    options = layer["options"]
    order = options["weights_layout"]
    if layer["kind"] == "fully_connected":
        return x @ (w if order == "IO" else w.T) + bias
    w = w.transpose([order.index(letter) for letter in "HWIO"])
    groups = x.shape[-1] // w.shape[2]
    return oracles.conv2d(x, w, options["stride"], options["padding"], options["dilation"], groups) + bias


def _requantize(layer, accumulators, ratios):
    if layer["arithmetic"] == "float64":
        return np.vectorize(oracles.round_half_away)(accumulators * ratios)
    assert layer["arithmetic"] == "fixed_twice"
    return np.vectorize(rounded_twice)(accumulators, layer["multiplier"], layer["shift"])


def _times(steps, ratio):
    return rounded_twice(steps, *quantized_multiplier(ratio))


def _add(options, steps, scales, out_scale):
    common = 2 * max(scales)
    total = sum(_times(part << 20, scale / common) for part, scale in zip(steps, scales, strict=True))
    return _times(total, common / (2**20 * out_scale))


def _pool(options, steps, scales, out_scale):
    return oracles.pool2d(steps[0], options["kind"], (options["size"],) * 2, options["stride"], options["padding"])


def _mean(options, steps, scales, out_scale):
    count = math.prod(steps[0].shape[axis] for axis in options["axes"])
    multiplier, shift = quantized_multiplier(scales[0] / out_scale)
    headroom = count.bit_length() - 1
    return rounded_twice(steps[0].sum(tuple(options["axes"])), (multiplier << headroom) // count, shift - headroom)


def _softmax(options, steps, scales, out_scale):
    multiplier, shift = quantized_multiplier(options["beta"] * scales[0] * 2**26)
    rows = []
    for row in steps[0]:
        gaps = (row - row.max()).tolist()
        powers = [_exp(high_multiply(gap << shift, multiplier)) if -gap <= (31 << 26) >> shift else 0 for gap in gaps]
        total = sum(rounding_shift(power, 12) for power in powers)
        zeros = 32 - total.bit_length()
        inverse = _reciprocal((total << zeros) - 2**31)
        rows.append([rounding_shift(high_multiply(inverse, power), 35 - zeros) for power in powers])
    return np.array(rows)


def _exp(a):
    """gemmlowp's, from 26 fraction bits to 31: a polynomial about -1/8, and a factor for each higher bit."""
    if a == 0:
        return 2**31 - 1
    fraction = a % 2**24 - 2**24
    x = 32 * fraction + 2**28
    square = high_multiply(x, x)
    higher = rounding_shift(high_multiply(square, square), 2) + high_multiply(square, x)
    centre = round(math.exp(-1 / 8) * 2**31)
    result = centre + high_multiply(centre, x + rounding_shift(high_multiply(higher, round(2**31 / 3)) + square, 1))
    for bit in range(7):
        if (fraction - a) >> (24 + bit) & 1:
            result = high_multiply(result, round(math.exp(-(2.0 ** (bit - 2))) * 2**31))
    return result


def _reciprocal(u):
    """1 / (1 + u), by three of Newton's steps."""
    half = (u + 2**31) >> 1
    x = round(48 / 17 * 2**29) + high_multiply(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        x += 4 * high_multiply(x, 2**29 - high_multiply(half, x))
    return min(2 * x, 2**31 - 1)


_OTHERS = {"add": _add, "pool2d": _pool, "mean": _mean, "softmax": _softmax, "reshape": lambda _, steps, *__: steps[0]}
