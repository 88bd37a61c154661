"""Whole int8 networks on a GPU, beside PyTorch in fp16: channels last, batch norm folded, and as a CUDA graph.

python -m bench.gpu_networks
"""

import os
import time
from collections.abc import Callable, Iterator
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
HOST_BATCH = 2048


def pytorch_graph(architecture: str, batch: int) -> Callable[[], None]:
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

    def replay(_keep_alive: Any = (network, x)) -> None:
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


def measure(name: str, batch: int) -> list:
    make, architecture = NETWORKS[name]
    start = time.perf_counter()
    model = make()
    x = jax.device_put(noise(model, batch))
    result = jax.block_until_ready(model(x))
    compile_seconds = time.perf_counter() - start
    rivals = {"ours": lambda: model(x), "pytorch": pytorch_graph(architecture, batch)}
    with mock.patch.object(hardware, "is_proven", return_value=False):  # What any other GPU gets.
        plain = make()
        np.testing.assert_array_equal(result, plain(x))
    rivals["plain"] = lambda: plain(x)
    times = race(rivals, rounds=5)
    milliseconds = [1e3 * times[rival] for rival in ("ours", "pytorch", "plain")]
    row = [name, batch, *milliseconds, times["pytorch"] / times["ours"], batch / times["ours"]]
    if batch == 1:
        return [*row, "", "", compile_seconds]
    on_host = noise(model, HOST_BATCH)
    from_host = race({"ours": lambda: jax.device_get(model(on_host))}, rounds=3)["ours"]
    return [*row, HOST_BATCH / from_host, device_megabytes(model, x), compile_seconds]


def rows() -> Iterator[list]:
    return (measure(name, batch) for name in NETWORKS for batch in (256, 1))


if __name__ == "__main__":
    print(f"{machine()}; PyTorch {torch.__version__}\n")
    times = ["acl_jax (ms)", "PyTorch fp16 (ms)", "Plain XLA (ms)", "Times PyTorch"]
    print_table(
        ["Network", "Batch", *times, "Images/s", "Images/s from host", "Memory (MB)", "Load and compile (s)"], rows()
    )
