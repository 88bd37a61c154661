"""Generated convolutions, with the answers that the NumPy oracle gives for them."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from hypothesis import strategies as st
from jax import lax

import acl_jax as acl
from tests.support import oracles


def arranged(array, source, target):
    return np.einsum(f"{source}->{target}", array)


def unoptimized(function, *args):
    """`jit(function)(*args)` compiled several times faster, for sweeps over many small programs."""
    lowered, options = jax.jit(function).lower(*args), {"xla_backend_optimization_level": 0}
    try:
        compiled = lowered.compile(options | {"xla_cpu_use_fusion_emitters": False})
    except jax.errors.JaxRuntimeError:  # Later releases have only the new emitters.
        compiled = lowered.compile(options)
    return compiled(*args)


def garbage_padded(operand, padding):
    """The operand in a fixed allocation whose memory padding holds NaN, or noise for integers."""
    tensor = operand if isinstance(operand, acl.Tensor) else acl.Tensor(operand)
    info = replace(tensor.info, memory_padding=padding)
    buffer = oracles.random_array(np.random.default_rng(0), info.buffer_shape, info.dtype)
    if info.dtype.kind not in "iu":
        buffer[...] = np.nan
    buffer[_valid_part(info)] = np.asarray(tensor)
    return acl.Tensor.from_bytes(buffer.tobytes(), info)


def assert_written_into(result, out, expected, **tolerance):
    """`result` is `out` with `expected` as its valid elements, and every byte of its memory padding as it was."""
    assert result.memory_padding == out.memory_padding
    buffer, valid = np.array(result.buffer), _valid_part(out.info)
    np.testing.assert_allclose(buffer[valid].astype(float), expected, equal_nan=False, **({"rtol": 0} | tolerance))
    buffer[valid] = np.asarray(out.buffer)[valid]
    assert buffer.tobytes() == out.to_bytes()


def _valid_part(info):
    padding = info.memory_padding
    cols = slice(padding.left, padding.left + info.shape[-1])
    return (..., slice(padding.top, padding.top + info.shape[-2]), cols) if info.ndim > 1 else cols


@dataclass(frozen=True)
class Case:
    """Shapes are NHWC and HWIO; `layout` and `weights_layout` are how acl_jax is given them."""

    x_shape: tuple
    w_shape: tuple
    stride: tuple = (1, 1)
    padding: tuple = ((0, 0), (0, 0))
    dilation: tuple = (1, 1)
    layout: str = "NHWC"
    weights_layout: str = "HWIO"
    depthwise: bool = False
    seed: int = 0

    @property
    def groups(self):
        return self.x_shape[3] // self.w_shape[2]

    @property
    def function(self):
        return acl.depthwise_conv2d if self.depthwise else acl.conv2d

    @property
    def options(self):
        names = ("stride", "padding", "dilation", "layout", "weights_layout", *(() if self.depthwise else ("groups",)))
        return {name: getattr(self, name) for name in names}

    def accumulators(self, x, w):
        padding = self.padding
        if isinstance(padding, str):
            reach = [d * (k - 1) + 1 for d, k in zip(self.dilation, self.w_shape[:2], strict=True)]
            padding = lax.padtype_to_pads(self.x_shape[1:3], reach, self.stride, padding)
        return oracles.conv2d(x, w, self.stride, padding, self.dilation, self.groups)

    def floats(self, dtype=np.float32):
        """(x, w, bias) for acl_jax, and the float64 result in its layout."""
        rng = np.random.default_rng(self.seed)
        x, w, bias = (
            oracles.random_array(rng, shape, dtype) for shape in (self.x_shape, self.w_shape, self.w_shape[3])
        )
        expected = self.accumulators(x.astype(np.float64), w.astype(np.float64)) + bias.astype(np.float64)
        operands = arranged(x, "NHWC", self.layout), arranged(w, "HWIO", self.weights_layout), bias
        return operands, arranged(expected, "NHWC", self.layout)

    def integers(self, dtype=np.int8, per_channel=False):
        """(x, w, bias) for acl_jax, an out_quant, and the accumulators and stored result in its layout."""
        rng = np.random.default_rng(self.seed)
        w_type, outputs = np.int8 if per_channel else dtype, self.w_shape[3]
        x, w = oracles.random_array(rng, self.x_shape, dtype), oracles.random_array(rng, self.w_shape, w_type)
        bias = rng.integers(-5000, 5000, outputs, dtype=np.int32)
        x_zero, w_zero, out_zero = (int(value) for value in oracles.random_array(rng, 3, dtype))
        x_scale, w_scale = np.float32(0.03), rng.uniform(0.005, 0.02, outputs if per_channel else ()).astype(np.float32)
        w_zero = 0 if per_channel else w_zero

        total = self.accumulators(x.astype(int) - x_zero, w.astype(int) - w_zero) + bias
        out_scale = np.float32(x_scale * 0.01 * (np.abs(total).max(initial=1) + 1) / 150)  # Some outputs saturate.
        ratios = np.float64(x_scale) * w_scale.astype(np.float64) / np.float64(out_scale)
        stored = oracles.requantize(total, ratios, out_zero, np.iinfo(dtype).min, np.iinfo(dtype).max)

        w_quant = acl.Quantization(w_scale, w_zero, self.weights_layout.index("O") if per_channel else None)
        operands = (
            acl.Tensor(arranged(x, "NHWC", self.layout), quant=acl.Quantization(x_scale, x_zero)),
            acl.Tensor(arranged(w, "HWIO", self.weights_layout), quant=w_quant),
            bias,
        )
        results = (arranged(array, "NHWC", self.layout) for array in (total.astype(np.int32), stored.astype(dtype)))
        return operands, acl.Quantization(out_scale, out_zero), *results


def _pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def cases(draw, *, depthwise=False, **fixed):
    """Small lopsided convolutions, down to one element. `fixed` gives values or strategies for some of their facts."""

    def pick(name, default):
        choice = fixed.get(name, default)
        return draw(choice) if isinstance(choice, st.SearchStrategy) else choice

    kernel, dilation = pick("kernel", _pairs(1, 4)), pick("dilation", _pairs(1, 2))
    padding = pick("padding", st.tuples(_pairs(0, 3), _pairs(0, 3)))
    sides = {"SAME": ((9, 9),) * 2, "VALID": ((0, 0),) * 2}.get(padding, padding)
    least = [max(1, d * (k - 1) + 1 - sum(p)) for k, d, p in zip(kernel, dilation, sides, strict=True)]
    size = [draw(st.integers(low, low + 6)) for low in least]
    groups = pick("groups", st.integers(1, 5 if depthwise else 3))
    inputs = 1 if depthwise else pick("inputs", st.integers(1, 5))
    return Case(
        x_shape=(draw(st.integers(1, 3)), *size, groups * inputs),
        w_shape=(*kernel, inputs, groups * pick("multiplier", st.integers(1, 3))),
        stride=pick("stride", _pairs(1, 3)),
        padding=padding,
        dilation=dilation,
        layout=pick("layout", st.sampled_from(["NHWC", "NCHW"])),
        weights_layout=draw(st.sampled_from(["HWIO", "OIHW", "OHWI", "IHWO"])),
        depthwise=depthwise,
        seed=draw(st.integers(0, 1000)),
    )
