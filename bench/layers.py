"""Single float32 layers on a CPU, beside `lax` and PyTorch in channels-last.

python -m bench.layers
"""

from functools import partial
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
import torch
from jax import lax

import acl_jax as acl
from bench.timing import CORES, machine, print_table, race

BATCH = 4
# (image size, input channels, output channels, kernel, stride); depthwise layers have no output channels of their own.
DEPTHWISE = [
    (size, channels, None, kernel, stride)
    for size, channels in [(112, 32), (56, 144), (28, 192), (14, 576)]
    for kernel in (3, 5, 7)
    for stride in (1, 2)
]
DENSE = [
    (224, 3, 32, 3, 2),
    (224, 3, 64, 7, 2),
    (56, 24, 144, 1, 1),
    (56, 64, 64, 3, 1),
    (56, 256, 64, 1, 1),
    (28, 128, 256, 3, 2),
    (14, 256, 256, 3, 1),
    (14, 576, 96, 1, 1),
    (7, 512, 2048, 1, 1),
]


def measure(size: int, channels: int, outputs: int | None, kernel: int, stride: int) -> list[Any]:
    rng, groups, side = np.random.default_rng(0), 1 if outputs else channels, kernel // 2
    x = rng.standard_normal((BATCH, size, size, channels), np.float32)
    w = rng.standard_normal((kernel, kernel, channels // groups, outputs or channels), np.float32) / kernel
    options = {"stride": stride, "padding": side, "groups": groups}
    ours = jax.jit(partial(acl.conv2d, **options))
    numbers = ("NHWC", "HWIO", "NHWC")
    theirs = jax.jit(
        lambda x, w: lax.conv_general_dilated(x, w, (stride, stride), [(side, side)] * 2, None, None, numbers, groups)
    )
    arrays = jax.device_put((x, w))
    tensors = [
        torch.from_numpy(array).permute(*order).contiguous(memory_format=torch.channels_last)
        for array, order in ((x, (0, 3, 1, 2)), (w, (3, 2, 0, 1)))
    ]
    rivals = {
        "ours": partial(ours, *arrays),
        "lax": partial(theirs, *arrays),
        "torch": partial(torch.nn.functional.conv2d, *tensors, **options),
    }
    np.testing.assert_allclose(rivals["ours"](), rivals["torch"]().permute(0, 2, 3, 1), atol=1e-3)  # Float32 sums.
    ms = {name: 1e3 * seconds for name, seconds in race(rivals, rounds=3, seconds=0.05).items()}
    name = f"{size}x{size}x{channels}{f' to {outputs}' if outputs else ''}, {kernel}x{kernel}/{stride}"
    method = acl.configure(acl.conv2d, x, w, **options).method
    return [name, method, *ms.values(), ms["ours"] / ms["lax"], ms["ours"] / ms["torch"]]


def report(title: str, shapes: list[Any]) -> None:
    print(f"\n{title}, batch {BATCH}\n")
    header = ["Layer", "Method", "Ours, ms", "lax", "PyTorch", "Ours / lax", "Ours / PyTorch"]
    rows = print_table(header, (measure(*shape) for shape in shapes))
    over_lax, over_torch = ([row[column] for row in rows] for column in (-2, -1))
    print(f"\nOurs / lax: geometric mean {geometric_mean(over_lax):.3f}, worst {max(over_lax):.2f}")
    print(f"Ours / PyTorch: geometric mean {geometric_mean(over_torch):.2f}")


if __name__ == "__main__":
    torch.set_num_threads(CORES)
    print(f"{machine()}; PyTorch {torch.__version__}")
    report("Depthwise", DEPTHWISE)
    report("Dense", DENSE)
