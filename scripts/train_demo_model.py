"""Train the model that `acl-jax demo` runs, quantize it, and write it into the package.

    python scripts/train_demo_model.py [--steps N] [--out FILE]

It is a small MobileNet: a convolution, five depthwise separable blocks, a mean and a classifier. It needs optax.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import acl_jax as acl
from acl_jax.workflows.demo import MODEL_PATH, draw_digits

BATCH = 64
BLOCKS = [(32, 1), (64, 2), (64, 1), (128, 2), (128, 1)]  # (output channels, stride)
EPSILON = 1e-3


class Convolution(NamedTuple):
    kind: str
    shape: tuple[int, int, int, int]  # HWIO
    stride: int


def convolutions() -> Iterator[Convolution]:
    channels = 16
    yield Convolution("conv2d", (3, 3, 1, channels), 2)
    for outputs, stride in BLOCKS:
        yield Convolution("depthwise_conv2d", (3, 3, 1, channels), stride)
        yield Convolution("conv2d", (1, 1, channels, outputs), 1)
        channels = outputs


def initial_params(rng: np.random.Generator) -> dict[str, Any]:
    def normal(*shape: int) -> np.ndarray:
        return rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape).astype(np.float32)

    layers = [
        {"w": normal(*shape), "scale": np.ones(shape[-1], np.float32), "offset": np.zeros(shape[-1], np.float32)}
        for _, shape, _ in convolutions()
    ]
    return {"layers": layers, "w": normal(BLOCKS[-1][0], 10), "bias": np.zeros(10, np.float32)}


def forward(params: dict[str, Any], x: jax.Array) -> tuple[jax.Array, list[tuple[jax.Array, jax.Array]]]:
    """(logits, each batch norm's mean and variance over this batch)."""
    statistics = []
    for (kind, _, stride), layer in zip(convolutions(), params["layers"], strict=True):
        x = getattr(acl, kind)(x, layer["w"], stride=stride, padding="SAME")
        mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
        x = jax.nn.relu6((x - mean) * jax.lax.rsqrt(variance + EPSILON) * layer["scale"] + layer["offset"])
        statistics.append((mean, variance))
    return acl.fully_connected(x.mean((1, 2)), params["w"], params["bias"]), statistics


def real_digits(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Pixels from 0 to 1, which quantize to pixel - 128."""
    images, labels = draw_digits(count, seed)
    return (images.astype(np.float32) + 128) / 255, labels


def train(steps: int) -> dict[str, Any]:
    optimizer = optax.adamw(optax.cosine_onecycle_schedule(steps, 1e-2), weight_decay=1e-2)

    def loss(params: Any, x: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(forward(params, x)[0], labels))

    @jax.jit
    def step(params: Any, state: Any, x: jax.Array, labels: jax.Array) -> tuple[Any, Any, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(params, x, labels)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    params = initial_params(np.random.default_rng(0))
    state = optimizer.init(params)
    for index in range(1, steps + 1):
        params, state, value = step(params, state, *real_digits(BATCH, seed=1000 + index))
        if index % 50 == 0:
            print(f"step {index}: loss {value:.4f}", flush=True)
    return params


def float_model(params: dict[str, Any], calibration: np.ndarray) -> acl.Model:
    """The network with each batch norm folded into the convolution before it."""
    _, statistics = jax.jit(forward)(params, calibration)
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, *calibration.shape[1:]), np.float32, name="image"))
    for (kind, _, stride), layer, (mean, variance) in zip(convolutions(), params["layers"], statistics, strict=True):
        gain = layer["scale"] / np.sqrt(variance + EPSILON)
        w, bias = layer["w"] * gain, layer["offset"] - mean * gain
        x = getattr(g, kind)(x, w, bias, stride=stride, padding="SAME", activation="relu6")
    logits = g.fully_connected(g.mean(x, (1, 2)), params["w"], params["bias"], name="logits")
    return acl.Model(g.build(g.softmax(logits, name="probabilities")))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the model that `acl-jax demo` runs.")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--out", type=Path, default=MODEL_PATH)
    arguments = parser.parse_args()

    calibration, _ = real_digits(500, seed=999)
    acl.save(acl.quantize_model(float_model(train(arguments.steps), calibration), [calibration]), arguments.out)
    images, labels = draw_digits(2000)
    accuracy = np.mean(acl.load(arguments.out)(images).argmax(-1) == labels)
    print(f"{arguments.out}: {arguments.out.stat().st_size:,} bytes, {accuracy:.1%} right on {len(labels)} new digits")


if __name__ == "__main__":
    main()
