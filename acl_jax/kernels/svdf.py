"""SVDF: a filter over features and then one over time, which together stand for a low-rank convolution of a stream."""

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.recurrence import Svdf
from acl_jax.kernels.recurrent import hybrid_product, product, rescale, saturate


def svdf(
    layer: Svdf, x: jax.Array, state: jax.Array, w: jax.Array, time_w: jax.Array, bias: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """(y, state) after one step. The state is [streams, filters * memory], and each filter's newest value is last."""
    if layer.features and layer.time:
        steps = rescale(product(x.astype(np.int32) - layer.features.zero_point, w[None]), *layer.features.ratios)
        # As in TFLite Micro, the zero point comes after the clamp, and may wrap.
        newest = (saturate(steps, layer.state_dtype) + layer.time.zero_point).astype(layer.state_dtype)
    elif layer.scale:
        newest = hybrid_product(x, w[None], (layer.scale,), asymmetric=layer.asymmetric)
    else:
        newest = product(x, w[None])
    history = jnp.concatenate([state.reshape(len(x), layer.filters, -1)[..., 1:], newest.mT], axis=-1)

    values = history.astype(np.int32) - layer.time.zero_point if layer.time else history
    total = (values * time_w).reshape(len(x), layer.units, -1).sum(-1, dtype=values.dtype) + bias
    if layer.time:
        y = saturate(rescale(total, *layer.time.ratios) + layer.zero_point, layer.dtype).astype(layer.dtype)
    else:
        y = layer.activation(total)
    return y, history.reshape(state.shape)
