"""Whole int8 networks on a GPU, beside PyTorch in fp16: channels last, batch norm folded, and as a CUDA graph.

python -m bench.gpu_networks [--only NETWORK]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too.

import jax
import numpy as np
import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import acl_jax as acl
from bench import seeded_networks
from bench.timing import DATA, machine, print_table, race

# Our model, and torchvision's name for the same architecture.
NETWORKS: dict[str, tuple[Callable[..., acl.Model], str]] = {
    "MobileNetV2 int8": (partial(acl.load, DATA / "models/mobilenet_v2_1.0_224_int8.tflite"), "mobilenet_v2"),
    "MobileNetV2 uint8": (partial(acl.load, DATA / "models/mobilenet_v2_1.0_224_uint8.tflite"), "mobilenet_v2"),
    "ResNet-50 int8": (partial(acl.Model, seeded_networks.resnet(50)), "resnet50"),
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


def queue(model: acl.Model, x: jax.Array) -> jax.Array:
    return [model(x) for _ in range(QUEUED)][-1]


def against_pytorch(model: acl.Model, x: jax.Array, architecture: str) -> list[float]:
    """Our milliseconds, PyTorch's and their ratio: waiting for each call, and then with calls queued."""
    replay = pytorch_graph(architecture, len(x))
    waiting = race({"ours": lambda: model(x), "theirs": lambda: replay(1)})
    queued = race({"ours": lambda: queue(model, x), "theirs": lambda: replay(QUEUED)}, rounds=3)
    figures = []
    for times, calls in ((waiting, 1), (queued, QUEUED)):
        figures += [1e3 * times["ours"] / calls, 1e3 * times["theirs"] / calls, times["theirs"] / times["ours"]]
    return figures


def measure(name: str) -> tuple[list[list], list]:
    """The network's rows of the two tables."""
    make, architecture = NETWORKS[name]
    start = time.perf_counter()
    model = make()
    load_seconds = time.perf_counter() - start
    on_host = noise(model, HOST_BATCH)
    x = jax.block_until_ready(jax.device_put(on_host[:BATCH]))
    start = time.perf_counter()
    result = jax.block_until_ready(model(x))
    first_seconds = time.perf_counter() - start

    on_cpu = make(backends=["cpu"])(jax.device_put(on_host[BATCH - 1 : BATCH], jax.devices("cpu")[0]))
    np.testing.assert_array_equal(result[-1:], on_cpu, strict=True)
    np.testing.assert_array_equal(model(x[:1]), result[:1], strict=True)
    np.testing.assert_array_equal(model(on_host)[:BATCH], result, strict=True)

    comparisons = [[name, len(batch), *against_pytorch(model, batch, architecture)] for batch in (x, x[:1])]
    times = race({"device": lambda: queue(model, x), "host": lambda: np.asarray(model(on_host))}, rounds=3)
    rates = [QUEUED * BATCH / times["device"], HOST_BATCH / times["host"]]
    return comparisons, [name, *rates, device_megabytes(model, x), load_seconds + first_seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=NETWORKS, action="append", help="a network; by default, all")
    names = parser.parse_args().only or NETWORKS
    cache = tempfile.TemporaryDirectory()  # Loading is timed with our cache and the driver's both empty.
    os.environ["XDG_CACHE_HOME"] = os.environ["CUDA_CACHE_PATH"] = cache.name
    print(f"{machine()}; PyTorch {torch.__version__}")
    times = ["acl_jax (ms)", "PyTorch (ms)", "Ratio"]
    costs = ["Images/s, queued", "From host memory", "Device memory (MB)", "Load and first call (s)"]
    for comparisons, details in map(measure, names):
        print()
        print_table(["Network", "Batch", *times, *(f"Queued: {column}" for column in times)], comparisons)
        print()
        print_table([f"Batch {BATCH}", *costs], [details])


if __name__ == "__main__":
    main()
