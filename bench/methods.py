"""Every convolution method's time and temporary memory, on the layers of MobileNetV2 and ResNet-50.

    python -m bench.methods [--dtype int8] [--batch 8] [--network ResNet-50]

A cell is milliseconds / MiB of XLA's temporary buffers, with the weights already packed; it is empty where the method
does not apply. Layers are NHWC, except for "generic3x3", which takes only NCHW.
"""

import argparse
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

import acl_jax as acl
from bench.shapes import NETWORKS, Shape
from bench.timing import machine, print_table, race

DENSE = ("gemm", "direct", "winograd", "native", "xla")
DEPTHWISE = ("shifted", "clamped", "optimized3x3", "generic3x3", "native", "xla")


def operands(shape: Shape, batch: int, dtype: str) -> tuple[acl.Tensor, acl.Tensor, dict[str, Any]]:
    """x, w and the layer's options, scaled so that the outputs neither vanish nor saturate."""
    rng, depth = np.random.default_rng(0), np.prod(shape.w_shape[:3])
    options: dict[str, Any] = {"stride": shape.stride, "padding": "SAME", "activation": "relu"}
    sizes = shape.x_shape(batch), shape.w_shape
    if dtype == "float32":
        x, w = (rng.standard_normal(size, np.float32) for size in sizes)
        return acl.Tensor(x, "NHWC"), acl.Tensor(w / np.float32(depth**0.5), "HWIO"), options
    x, w = (rng.integers(-127, 128, size, np.int8) for size in sizes)
    options["out_quant"] = acl.Quantization(0.01 * depth**0.5, -128)
    return acl.Tensor(x, "NHWC", acl.Quantization(0.01, 3)), acl.Tensor(w, "HWIO", acl.Quantization(0.01)), options


def measure(shape: Shape, methods: tuple[str, ...], batch: int, dtype: str) -> list[str]:
    """The method that "auto" takes, then a cell for each of `methods`."""
    function = acl.depthwise_conv2d if shape.depthwise else acl.conv2d
    x, w, options = operands(shape, batch, dtype)
    rivals, temporary_bytes, expected = {}, {}, None
    for method in methods:
        layout = "NCHW" if method == "generic3x3" else "NHWC"
        given = acl.Tensor(acl.layout.convert(x.array, "NHWC", layout), layout, x.quant)
        if not acl.validate(function, given, w, method=method, **options):
            continue
        layer = acl.configure(function, given, w, method=method, **options).prepare(w)
        compiled = jax.jit(lambda layer, x: layer(x)).lower(layer, given).compile()
        rivals[method] = partial(compiled, layer, given)
        temporary_bytes[method] = compiled.memory_analysis().temp_size_in_bytes

        result = acl.layout.convert(np.asarray(rivals[method](), np.float32), layout, "NHWC")
        expected = result if expected is None else expected
        # Integers must be equal. Floats are near 1, and a GPU multiplies them with 10 bits of mantissa.
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-2, err_msg=f"{method} on {shape}")

    seconds = race(rivals, rounds=3, seconds=0.01)
    cells = {method: f"{seconds[method] * 1e3:.2f} / {temporary_bytes[method] / 2**20:.1f}" for method in rivals}
    return [acl.configure(function, x, w, **options).method, *(cells.get(method, "") for method in methods)]


def rows(shapes: Mapping[Shape, int], methods: tuple[str, ...], batch: int, dtype: str) -> Iterator[list[Any]]:
    for shape, count in shapes.items():
        yield [shape, count, *measure(shape, methods, batch, dtype)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", choices=["float32", "int8"], default="float32")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--network", choices=NETWORKS, action="append")
    args = parser.parse_args()

    print(f"{machine()}; {args.dtype}, batch {args.batch}; milliseconds / temporary MiB")
    for network in args.network or NETWORKS:
        for depthwise, methods in ((False, DENSE), (True, DEPTHWISE)):
            shapes = {shape: count for shape, count in NETWORKS[network].items() if shape.depthwise == depthwise}
            if shapes:
                print()
                print_table([network, "layers", "auto", *methods], rows(shapes, methods, args.batch, args.dtype))


if __name__ == "__main__":
    main()
