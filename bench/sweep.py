"""`accelerate` against `lax` on seeded float layers under seeded transformations: none should be much slower.

python -m bench.sweep [--cases 60] [--seed 0]

It starts with per-sample gradients of a dense 3x3 layer, at a usual batch and at ten times it.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
from jax import lax

import acl_jax as acl
from bench.interop import assert_close, compiled
from bench.timing import machine, print_table, race

Convolve = Callable[[jax.Array, jax.Array], jax.Array]


def gradient(convolve: Convolve) -> Callable[..., Any]:
    return jax.grad(lambda x, w: (convolve(x, w) ** 2).sum(), (0, 1))


TRANSFORMATIONS: dict[str, Callable[[Convolve], Callable[..., Any]]] = {
    "plain": lambda convolve: convolve,
    "grad": gradient,
    "vmap(grad)": lambda convolve: jax.vmap(lambda x, w: gradient(convolve)(x[None], w), (0, None)),
    "vmap over weights": lambda convolve: lambda x, w: jax.vmap(convolve, (None, 0))(x, jax.numpy.stack([w, -w])),
    "jvp": lambda convolve: lambda x, w: jax.jvp(convolve, (x, w), (2 * x, -w)),
}


def measure(
    name: str, batch: int, size: int, inputs: int, outputs: int, groups: int, kernel: int, stride: int, layout: str
) -> list[Any]:
    """A negative stride upsamples."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(
        (batch, size, size, inputs) if layout == "NHWC" else (batch, inputs, size, size), np.float32
    )
    w = rng.standard_normal((kernel, kernel, inputs // groups, outputs), np.float32) / kernel
    convolve = partial(
        lax.conv_general_dilated, window_strides=[max(stride, 1)] * 2, padding=[(kernel // 2, kernel // 2)] * 2,
        lhs_dilation=[max(-stride, 1)] * 2, dimension_numbers=(layout, "HWIO", layout), feature_group_count=groups,
    )  # fmt: skip
    theirs, arrays = TRANSFORMATIONS[name](convolve), jax.device_put((x, w))
    rivals = {"lax": compiled(theirs, *arrays), "ours": compiled(acl.accelerate(theirs), *arrays)}
    assert_close(rivals["ours"](), rivals["lax"]())
    seconds = race(rivals, rounds=3, seconds=0.03)
    memory = [run.func.memory_analysis().temp_size_in_bytes / 1e6 for run in rivals.values()]
    layer = f"{layout} {batch}x{size}x{size}x{inputs} to {outputs}, {kernel}x{kernel}/{stride}, {groups} groups"
    methods = " ".join(choice.method for choice in acl.accelerate(theirs).explain(x, w))
    return [name, layer, methods, seconds["lax"] * 1e3, *memory, seconds["ours"] / seconds["lax"]]


def cases(count: int, seed: int) -> Iterator[tuple[Any, ...]]:
    for batch in (20, 200):
        yield "vmap(grad)", batch, 32, 32, 32, 1, 3, 1, "NHWC"
    rng = np.random.default_rng(seed)

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    for _ in range(count):
        size, inputs = pick((64, 1), (64, 3), (32, 16), (32, 32), (16, 64), (14, 96), (7, 256), (4, 512))
        groups = pick(1, 1, 1, inputs, max(inputs // 16, 1), max(inputs // 4, 1))
        outputs = groups * max(pick(inputs // 2, inputs, 2 * inputs, 2, 32) // groups, 1)
        window = pick(1, 3, 3, 5), pick(1, 1, 2, -2)
        yield (
            pick(*TRANSFORMATIONS),
            pick(1, 4, 16),
            size,
            inputs,
            outputs,
            groups,
            *window,
            pick("NHWC", "NHWC", "NCHW"),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(f"{machine()}\n")
    header = ["Transformation", "Layer", "Methods", "lax, ms", "lax's MB", "Our MB", "Ours / lax"]
    ratios = [
        row[-1] for row in print_table(header, (measure(*case) for case in cases(arguments.cases, arguments.seed)))
    ]
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
