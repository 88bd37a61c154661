"""Our convolutions against `lax`'s, on a CPU or a GPU: gradient steps, loops and single layers.

python -m bench.interop [steps] [loops] [layers]
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import chex
import jax
import numpy as np
from jax import lax

import acl_jax as acl
from bench.timing import machine, print_table, race

ON_CPU = jax.default_backend() == "cpu"
BATCH = 2 if ON_CPU else 64
quick_race = partial(race, rounds=5, seconds=0.03)


@dataclass(frozen=True)
class Shape:
    """A convolution that keeps the image's size, but for its stride or upsampling. A 1-D one is causal."""

    size: tuple[int, ...]
    channels: int
    kernel: int
    outputs: int | None = None  # None is depthwise.
    stride: int = 1
    upsampling: int = 1
    channels_first: bool = False
    dtype: type = np.float32

    def __str__(self) -> str:
        kind = "depthwise" if self.outputs is None else f"dense to {self.outputs}"
        step = f"upsampled by {self.upsampling}" if self.upsampling > 1 else f"stride {self.stride}"
        image = "x".join(map(str, (*self.size, self.channels)))
        return f"{np.dtype(self.dtype)} {self.layout} {image}, {kind}, kernel {self.kernel}, {step}"

    @property
    def layout(self) -> str:
        return f"NC{self._spatial}" if self.channels_first else f"N{self._spatial}C"

    @property
    def _spatial(self) -> str:
        return "HW"[-len(self.size) :]

    def operands(self) -> list[Any]:
        rng = np.random.default_rng(0)
        x = (BATCH, self.channels, *self.size) if self.channels_first else (BATCH, *self.size, self.channels)
        w = (*[self.kernel] * len(self.size), self.channels if self.outputs else 1, self.outputs or self.channels)
        if self.dtype == np.int8:
            return [jax.device_put(rng.integers(-128, 128, shape, np.int8)) for shape in (x, w)]
        return [jax.device_put(rng.standard_normal(shape, np.float32) / self.kernel) for shape in (x, w)]

    def convolve(self, function: Callable[..., Any], x: Any, w: Any) -> Any:
        rank, half = len(self.size), self.kernel // 2
        return function(
            x,
            w,
            (self.stride,) * rank,
            [(self.kernel - 1, 0)] if rank == 1 else [(half, half)] * 2,
            lhs_dilation=(self.upsampling,) * rank,
            dimension_numbers=(self.layout, f"{self._spatial}IO", self.layout),
            feature_group_count=1 if self.outputs else self.channels,
            preferred_element_type=np.int32 if self.dtype == np.int8 else None,
        )


SUITE = [
    *(Shape((28, 28), 96, kernel, stride=stride) for kernel in (3, 5, 7) for stride in (1, 2)),
    Shape((28, 28), 96, 3, channels_first=True),
    Shape((28, 28), 96, 7, stride=2, channels_first=True),
    Shape((1024,), 128, 4),
    Shape((1024,), 128, 31, channels_first=True),
    Shape((14, 14), 96, 4, upsampling=2),
    Shape((112, 112), 3, 3, 32, stride=2),
    Shape((28, 28), 96, 1, 384),
    Shape((28, 28), 64, 3, 64),
    Shape((28, 28), 64, 3, 64, channels_first=True),
    Shape((14, 14), 128, 4, 64, upsampling=2),
    Shape((28, 28), 96, 3, dtype=np.int8),
    Shape((28, 28), 96, 1, 384, dtype=np.int8),
    Shape((28, 28), 64, 3, 64, dtype=np.int8),
    Shape((14, 14), 128, 4, 64, upsampling=2, dtype=np.int8),
]


def compiled(function: Callable[..., Any], *arguments: Any) -> partial[Any]:
    return partial(jax.jit(function).lower(*arguments).compile(), *arguments)


def assert_close(result: Any, expected: Any) -> None:
    """To a fraction of the largest value: float32's rounding of long sums, or on a GPU that of TensorFloat-32."""
    scale = max(float(np.abs(leaf).max()) for leaf in jax.tree.leaves(expected))
    chex.assert_trees_all_close(result, expected, rtol=0, atol=scale * (1e-4 if ON_CPU else 1e-2))


def step_rows() -> Iterator[list[Any]]:
    from bench import blocks  # Only this table needs Flax and Equinox.

    for build in (blocks.mobilenet, blocks.convnext, blocks.causal):
        loss, *arguments = build() if ON_CPU else build(batch=BATCH)
        steps = {
            "lax": compiled(jax.value_and_grad(loss), *arguments),
            "inside": compiled(acl.accelerate(jax.value_and_grad(loss)), *arguments),
            "outside": compiled(jax.value_and_grad(acl.accelerate(loss)), *arguments),
        }
        memory = {name: step.func.memory_analysis().temp_size_in_bytes for name, step in steps.items()}
        times = quick_race(steps)
        for name in ("inside", "outside"):
            assert_close(steps[name](), steps["lax"]())
            speed = [times["lax"] * 1e3, times[name] * 1e3, times["lax"] / times[name]]
            yield [build.__name__, name, *speed, memory["lax"] / 1e6, memory[name] / memory["lax"]]


def loop_rows(repeats: int = 8) -> Iterator[list[Any]]:
    def repeated(shape: Shape, then: Callable[[Any], Any], unroll: bool, x: Any, w: Any) -> Any:
        convolve = partial(shape.convolve, acl.conv_general_dilated)
        return lax.fori_loop(0, repeats, lambda _, h: then(convolve(h, w)), x, unroll=unroll)

    endings = {"nothing": lambda h: h, "ReLU": jax.nn.relu}
    for shape, ending in product((Shape((56, 56), 96, 3), Shape((28, 28), 96, 5)), endings):
        loop = partial(repeated, shape, endings[ending])
        runs = {str(unroll): compiled(partial(loop, unroll), *shape.operands()) for unroll in (True, False)}
        assert_close(*(run() for run in runs.values()))
        outside, inside = (seconds / repeats * 1e3 for seconds in race(runs).values())
        yield [shape, ending, outside, inside, inside / outside]


def layer_row(shape: Shape) -> list[Any]:
    x, w = shape.operands()
    on_lax = partial(shape.convolve, lax.conv_general_dilated)
    rivals = {"ours": compiled(partial(shape.convolve, acl.conv_general_dilated), x, w)}
    if shape.dtype == np.int8:  # The oracle is lax on the CPU, on the first two samples.
        expected = on_lax(*jax.device_put((x[:2], w), jax.devices("cpu")[0]))
        np.testing.assert_array_equal(rivals["ours"]()[:2], expected, strict=True)
    try:
        rivals["lax"] = compiled(on_lax, x, w)
    except jax.errors.JaxRuntimeError:
        if shape.dtype != np.int8:
            raise
    if shape.dtype != np.int8:
        assert_close(rivals["ours"](), rivals["lax"]())
    times = {name: seconds * 1e3 for name, seconds in quick_race(rivals).items()}
    (choice,) = acl.accelerate(on_lax).explain(x, w)
    speed_up = times["lax"] / times["ours"] if "lax" in times else ""
    return [shape, choice.method, times.get("lax", "does not compile"), times["ours"], speed_up]


TABLES: dict[str, tuple[list[str], Callable[[], Iterator[list[Any]]]]] = {
    "steps": (["Gradient step", "grad", "lax, ms", "Ours, ms", "Speed-up", "lax's MB", "Memory / lax's"], step_rows),
    "loops": (["Convolution", "Then", "Unrolled, ms", "In fori_loop, ms", "Inside / outside"], loop_rows),
    "layers": ([f"Batch {BATCH}", "Method", "lax, ms", "Ours, ms", "Speed-up"], lambda: map(layer_row, SUITE)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    names = parser.parse_args().tables or list(TABLES)
    if unknown := set(names) - set(TABLES):
        parser.error(f"there is no table {unknown.pop()!r}")
    print(machine())
    for name in names:
        header, rows = TABLES[name]
        print()
        print_table(header, rows())


if __name__ == "__main__":
    main()
