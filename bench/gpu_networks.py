"""Whole int8 networks on a GPU, beside PyTorch in fp16: channels last, batch norm folded, and as a CUDA graph.

python -m bench.gpu_networks [NETWORK ...]
"""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too.

import jax
import numpy as np
import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import acl_jax as acl
from acl_jax.kernels.mosaic import hardware
from bench import seeded_networks
from bench.timing import DATA, machine, print_table, race

# Our model, and torchvision's name for the same architecture.
NETWORKS: dict[str, tuple[Callable[[], acl.Model], str]] = {
    "MobileNetV2 int8": (partial(acl.load, DATA / "models/mobilenet_v2_1.0_224_int8.tflite"), "mobilenet_v2"),
    "MobileNetV2 uint8": (partial(acl.load, DATA / "models/mobilenet_v2_1.0_224_uint8.tflite"), "mobilenet_v2"),
    "ResNet-50 int8": (lambda: acl.Model(seeded_networks.resnet(50)), "resnet50"),
}
BATCH, HOST_BATCH = 256, 2048
QUEUED = 10  # Calls that are made without waiting, as a pipeline would.


def pytorch_graph(architecture: str, batch: int) -> Callable[[int], None]:
    torch.backends.cudnn.benchmark = True
    network = fuse(torchvision.models.get_model(architecture).eval())
    network = network.to("cuda", torch.float16, memory_format=torch.channels_last)
    x = torch.randn(batch, 3, 224, 224).to("cuda", torch.float16, memory_format=torch.channels_last)
    graph = torch.cuda.CUDAGraph()
    with torch.inference_mode():
        for _ in range(3):
            network(x)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            network(x)

    def replay(calls: int, _keep_alive: Any = (network, x)) -> None:
        for _ in range(calls):
            graph.replay()
        torch.cuda.synchronize()

    return replay


def noise(model: acl.Model, batch: int) -> np.ndarray:
    [info] = model.inputs
    return np.random.default_rng(0).integers(0, 256, (batch, *info.shape[1:]), np.uint8).view(info.dtype)


def device_megabytes(model: acl.Model, x: jax.Array) -> float:
    """Inputs, outputs, temporaries and weights."""
    memory = model.lower(x).compile().memory_analysis()
    buffers = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return (buffers + sum(leaf.nbytes for leaf in jax.tree.leaves(model))) / 1e6


def against_pytorch(model: acl.Model, x: jax.Array, architecture: str) -> list[float]:
    """Our milliseconds, PyTorch's and their ratio: waiting for each call, and then with calls queued."""
    replay = pytorch_graph(architecture, len(x))
    waiting = race({"ours": lambda: model(x), "theirs": lambda: replay(1)})
    queued = race({"ours": lambda: [model(x) for _ in range(QUEUED)][-1], "theirs": lambda: replay(QUEUED)}, rounds=3)
    figures = []
    for times, calls in ((waiting, 1), (queued, QUEUED)):
        figures += [1e3 * times["ours"] / calls, 1e3 * times["theirs"] / calls, times["theirs"] / times["ours"]]
    return figures


def measure(name: str) -> tuple[list[list], list]:
    """The network's rows of the two tables."""
    make, architecture = NETWORKS[name]
    start = time.perf_counter()
    model = make()
    on_host = noise(model, HOST_BATCH)
    x = jax.device_put(on_host[:BATCH])
    result = jax.block_until_ready(model(x))
    compile_seconds = time.perf_counter() - start

    with mock.patch.object(hardware, "is_proven", return_value=False):  # What any other GPU gets.
        plain = make()
    with ThreadPoolExecutor() as threads:  # Each of these is another compilation.
        others = [threads.submit(*call) for call in ((plain, x), (model, x[:1]), (model, on_host))]
    for other in others:
        samples = min(len(other.result()), BATCH)
        np.testing.assert_array_equal(other.result()[:samples], result[:samples], strict=True)
    megabytes = device_megabytes(model, x)

    comparisons = [[name, len(batch), *against_pytorch(model, batch, architecture)] for batch in (x, x[:1])]
    rivals = {"device": lambda: model(x), "host": lambda: np.asarray(model(on_host)), "plain": lambda: plain(x)}
    times = race(rivals, rounds=3)
    rates = [BATCH / times["device"], HOST_BATCH / times["host"], BATCH / times["plain"]]
    return comparisons, [name, *rates, megabytes, compile_seconds]


def main() -> None:
    comparisons, details = zip(*map(measure, sys.argv[1:] or NETWORKS), strict=True)
    print(f"{machine()}; PyTorch {torch.__version__}\n")
    times = ["acl_jax (ms)", "PyTorch (ms)", "Ratio"]
    header = ["Network", "Batch", *times, *(f"Queued: {column}" for column in times)]
    print_table(header, (row for rows in comparisons for row in rows))
    print()
    rates = ["Images/s", "From host memory", "Plain XLA forms"]
    print_table([f"Batch {BATCH}", *rates, "Device memory (MB)", "Load and compile (s)"], details)


if __name__ == "__main__":
    main()
