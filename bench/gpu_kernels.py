"""The generated GPU kernels one at a time, beside the plain XLA forms, with their share of the card's limits.

Times are those of the kernels alone, as CUPTI reports them. Bytes count each input, weight and output once.

python -m bench.gpu_kernels
"""

import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.mosaic.gpu.profiler import Cupti

import acl_jax as acl
from acl_jax.codegen.host import host_target
from acl_jax.ops.methods.native_gpu import Fusion
from bench.shapes import Shape
from bench.timing import machine, print_table

PEAK_OPERATIONS = 1979e12  # Dense int8 a second, by the data sheet of the H100 SXM and the H200 alike.


def inverted_residual(size: int, inputs: int, outputs: int, stride: int = 1) -> list[Shape]:
    hidden = 6 * inputs
    depthwise = Shape(size, hidden, hidden, 3, stride, depthwise=True)
    return [Shape(size, inputs, hidden), depthwise, Shape(size // stride, hidden, outputs)]


SUITE = [
    (256, [Shape(224, 3, 32, 3, 2)]),
    (256, [Shape(56, 256, 64)]),
    (256, [Shape(14, 1024, 256)]),
    (256, [Shape(56, 64, 64, 3)]),
    (256, [Shape(14, 256, 256, 3)]),
    (256, [Shape(1, 2048, 1000)]),
    (256, [Shape(112, 96, 96, 3, 2, depthwise=True)]),
    (256, [Shape(56, 144, 144, 3, depthwise=True)]),
    (256, [Shape(28, 240, 240, 5, depthwise=True)]),
    (256, inverted_residual(112, 16, 24, stride=2)),
    (256, inverted_residual(14, 96, 96)),
    (1, [Shape(14, 256, 256, 3)]),
    (1, [Shape(56, 144, 144, 3, depthwise=True)]),
]


def prepare(batch: int, shapes: list[Shape]) -> tuple[Any, Any, jax.Array]:
    """The layers compiled as one kernel and in their plain forms, and an input."""
    rng, quant = np.random.default_rng(0), acl.Quantization(0.05, -128)
    layers, plain, parameters = [], [], []
    for shape in shapes:
        scales = rng.uniform(0.5, 1.5, shape.outputs) / 100 / math.sqrt(math.prod(shape.w_shape[:3]))
        w = acl.Tensor(rng.integers(-127, 128, shape.w_shape, np.int8), quant=acl.Quantization(scales, axis=-1))
        bias = rng.integers(-1000, 1000, shape.outputs, np.int32)
        function, method = (acl.depthwise_conv2d, "shifted") if shape.depthwise else (acl.conv2d, "gemm")
        x = acl.TensorInfo(shape.x_shape(batch), np.int8, quant=quant)
        plan = acl.configure(function, x, w, bias, stride=shape.stride, padding="SAME", out_quant=quant, method=method)
        layers.append(plan.layer)
        plain.append(plan.prepare(w, bias))
        parameters += [np.asarray(w), bias]
    fusion = Fusion(host_target("gpu"), tuple(layers))

    def one_by_one(x: Any) -> Any:
        for layer in plain:
            x = layer(x)
        return x

    images = jax.device_put(rng.integers(-128, 128, shapes[0].x_shape(batch), np.int8))
    fused = partial(lambda packed, x: fusion([x], packed), fusion.pack(*parameters))
    return jax.jit(fused).lower(images).compile(), jax.jit(one_by_one).lower(images).compile(), images


def kernel_seconds(function: Any, x: jax.Array) -> float:
    _, milliseconds = Cupti(finalize=False).measure(function, iterations=9)(x)
    return statistics.median(milliseconds) / 1e3


def copy_bandwidth() -> float:
    """Bytes read and written a second."""
    x = jax.numpy.arange(2**28, dtype=np.int32)
    return 2 * x.nbytes / kernel_seconds(lambda x: x + 1, x)


def row(batch: int, shapes: list[Shape], prepared: tuple[Any, Any, jax.Array], bandwidth: float) -> list[Any]:
    fused, plain, x = prepared
    result = fused(x)
    np.testing.assert_array_equal(result, plain(x), strict=True)
    ours, theirs = kernel_seconds(fused, x), kernel_seconds(plain, x)
    moved = x.nbytes + result.nbytes + sum(math.prod(shape.w_shape) for shape in shapes)
    operations = 2 * batch * sum(shape.macs for shape in shapes)
    shares = [f"{share:.0%}" for share in (moved / ours / bandwidth, operations / ours / PEAK_OPERATIONS)]
    return ["; ".join(map(str, shapes)), batch, ours * 1e6, theirs * 1e6, theirs / ours, *shares]


def main() -> None:
    with ThreadPoolExecutor() as threads:
        prepared = list(threads.map(lambda case: prepare(*case), SUITE))
    bandwidth = copy_bandwidth()
    print(f"{machine()}; a copy moves {bandwidth / 1e12:.2f} TB/s\n")
    header = ["Layers", "Batch", "Generated (µs)", "Plain XLA (µs)", "Speed-up", "Of bandwidth", "Of int8 peak"]
    print_table(header, (row(*case, each, bandwidth) for case, each in zip(SUITE, prepared, strict=True)))


if __name__ == "__main__":
    main()
