"""Three blocks of real networks, each written in another library. `bench/interop.py` and the tests share them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax


class Block(NamedTuple):
    """`loss(parameters, x)` is pure, and convolves with the function that the block was built with."""

    loss: Callable[[Any, Any], Any]
    parameters: Any
    x: Any


class InvertedResidual(nn.Module):
    """MobileNetV2's block, with batch statistics."""

    stride: int
    convolve: Callable[..., Any]

    @nn.compact
    def __call__(self, x: Any) -> Any:
        def layer(h: Any, features: int, size: int = 1, **options: Any) -> Any:
            h = nn.Conv(features, (size, size), use_bias=False, conv_general_dilated=self.convolve, **options)(h)
            return nn.BatchNorm(use_running_average=False)(h)

        channels, expanded = x.shape[-1], 6 * x.shape[-1]
        h = nn.relu6(layer(x, expanded))
        h = nn.relu6(layer(h, expanded, 3, strides=self.stride, feature_group_count=expanded))
        h = layer(h, channels)
        return x + h if self.stride == 1 else h


class ConvNext(nnx.Module):
    def __init__(self, channels: int, convolve: Callable[..., Any], rngs: nnx.Rngs) -> None:
        self.depthwise = nnx.Conv(
            channels, channels, (7, 7), feature_group_count=channels, conv_general_dilated=convolve, rngs=rngs
        )
        self.norm = nnx.LayerNorm(channels, rngs=rngs)
        self.expand = nnx.Linear(channels, 4 * channels, rngs=rngs)
        self.project = nnx.Linear(4 * channels, channels, rngs=rngs)

    def __call__(self, x: Any) -> Any:
        return x + self.project(nnx.gelu(self.expand(self.norm(self.depthwise(x)))))


class CausalLayer(eqx.Module):
    """A dilated depthwise filter over the past and a pointwise mixer, on one sequence [C, T]."""

    depthwise: eqx.nn.Conv1d
    mix: eqx.nn.Conv1d

    def __init__(self, channels: int, dilation: int, key: Any) -> None:
        first, second = jax.random.split(key)
        past = [(3 * dilation, 0)]
        self.depthwise = eqx.nn.Conv1d(channels, channels, 4, 1, past, dilation, groups=channels, key=first)
        self.mix = eqx.nn.Conv1d(channels, channels, 1, key=second)

    def __call__(self, x: Any) -> Any:
        return x + self.mix(jax.nn.silu(self.depthwise(x)))


def mobilenet(batch: int = 8, size: int = 28, channels: int = 32, convolve: Any = lax.conv_general_dilated) -> Block:
    """Flax linen: a block of stride 1, then one of stride 2."""
    model = nn.Sequential([InvertedResidual(stride, convolve) for stride in (1, 2)])
    x = _random(batch, size, size, channels)
    variables = jax.jit(model.init)(jax.random.key(0), x)

    def loss(parameters: Any, x: Any) -> Any:
        y, _ = model.apply(variables | {"params": parameters}, x, mutable="batch_stats")
        return _error(y)

    return Block(loss, variables["params"], x)


def convnext(batch: int = 4, size: int = 28, channels: int = 96, convolve: Any = lax.conv_general_dilated) -> Block:
    """Flax NNX."""
    graph, state = nnx.split(ConvNext(channels, convolve, nnx.Rngs(0)))
    return Block(lambda state, x: _error(nnx.merge(graph, state)(x)), state, _random(batch, size, size, channels))


def causal(batch: int = 4, size: int = 512, channels: int = 128) -> Block:
    """Equinox, whose layers have no hook for another convolution: two layers, dilated by 1 and 2."""
    layers = [CausalLayer(channels, dilation, jax.random.key(dilation)) for dilation in (1, 2)]

    def loss(layers: list[CausalLayer], x: Any) -> Any:
        for layer in layers:
            x = jax.vmap(layer)(x)
        return _error(x)

    return Block(loss, layers, _random(batch, channels, size))


def _random(*shape: int) -> Any:
    return jax.random.normal(jax.random.key(1), shape)


def _error(y: Any) -> Any:
    return jnp.mean((y - jnp.arange(y.shape[1])[:, *(None,) * (y.ndim - 2)] / y.shape[1]) ** 2)
