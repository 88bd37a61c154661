"""Each class of layer on one core, as a share of what the core's multiply-add instructions can do.

python -m bench.peak

The peak is measured: it is the instruction set's own multiply-add, in a loop that does nothing else.
"""

import ctypes
import timeit
from functools import partial
from typing import Any

import numpy as np

import acl_jax as acl
from acl_jax.codegen import machine_code
from acl_jax.codegen.host import host_target
from acl_jax.codegen.ir import Builder
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.isa.portable import FLOAT_DOT, Dot, Isa
from acl_jax.workflows.timing import node_seconds, noise
from bench.seeded_networks import Network
from bench.shapes import Shape
from bench.timing import machine, print_table

SUMS, TURNS = 12, 100_000
CLASSES = {
    "3x3, wide": Shape(28, 128, 128, 3),
    "3x3 of an RGB image": Shape(224, 3, 32, 3, 2),
    "1x1, wide": Shape(14, 576, 96),
    "1x1 expansion, narrow": Shape(56, 24, 144),
    "1x1 projection, narrow": Shape(56, 144, 24),
    "Depthwise 3x3": Shape(28, 192, 192, 3, depthwise=True),
    "Depthwise 3x3, stride 2": Shape(56, 144, 144, 3, 2, depthwise=True),
    "Depthwise 5x5": Shape(14, 480, 480, 5, depthwise=True),
    "Classifier": Shape(1, 1280, 1000),
}


def peak(isa: Isa, dot: Dot) -> float:
    """Multiply-adds a second."""
    name, lanes = f"peak_{dot.operand}", isa.lanes * dot.depth

    def write(b: Builder) -> None:
        with b.function(name, 1) as (memory,):
            sums = [b.variable(b.load(memory, dot.sum, isa.lanes, anew=True)) for _ in range(SUMS)]
            w = b.load(memory, dot.weight, lanes)
            with b.loop(0, TURNS):
                for total in sums:
                    total.set(isa.dot(total.get(), b.load(memory, dot.operand, lanes, anew=True), w))
            for index, total in enumerate(sums, start=1):
                b.store(memory, total.get(), at=64 * index)

    write(module := Builder())
    machine_code.link(machine_code.compile_module(module, isa))
    zeros = np.zeros(64 * (SUMS + 2), np.uint8)
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(machine_code.address_of(name))
    return (
        SUMS * TURNS * lanes / min(timeit.repeat(partial(run, -(-zeros.ctypes.data // 64) * 64), number=1, repeat=50))
    )


def rate(shape: Shape, dtype: type) -> float:
    net = Network(shape.size, shape.inputs, dtype)
    if shape.depthwise:
        y = net.depthwise(net.x, shape.kernel, shape.stride)
    else:
        y = net.conv(net.x, shape.kernel, shape.outputs, shape.stride)
    graph = net.builder.build(y)
    model, plain = acl.Model(graph, threads=1), acl.Model(graph, backends=["reference"])
    inputs = noise(model.inputs)
    np.testing.assert_allclose(model(*inputs), plain(*inputs), rtol=0, atol=1e-3)  # Float32 sums; integers are equal.
    ((_, seconds),) = node_seconds(model, calls=200)
    return shape.macs / seconds


def main() -> None:
    isa = ISAS[str(host_target().isa)]
    peaks = {np.int8: peak(isa, isa.byte_dot or isa.word_dot), np.float32: peak(isa, FLOAT_DOT)}
    print(f"{machine()}; {isa.name}\n")

    def row(name: str, shape: Shape) -> list[Any]:
        rates = {dtype: rate(shape, dtype) for dtype in peaks}
        return [name, shape, *(cell for t in peaks for cell in (rates[t] / 1e9, f"{rates[t] / peaks[t]:.0%}"))]

    top = ["The instruction alone", "", *(cell for value in peaks.values() for cell in (value / 1e9, "100%"))]
    header = ["Class", "Layer", "int8, G multiply-adds/s", "Of the peak", "float32", "Of the peak"]
    print_table(header, [top, *(row(*item) for item in CLASSES.items())])


if __name__ == "__main__":
    main()
