"""The Fourier transform, and the parts of its complex results."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.errors import Pair, PairLike, int_pair, require
from acl_jax.core.primitives import wide
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import require_type
from acl_jax.graph.opdef import Computation, Context, op


@op()
def rfft2d(context: Context, x: TensorInfo, lengths: PairLike) -> Computation:
    """The transform of the last two axes, cut or zero-padded to `lengths` (H, W): complex [..., H, W // 2 + 1]."""
    require_type("x", x, (np.float32,))
    require(x.ndim >= 2 and x.size, f"x must have at least 2 axes, and not be empty; got shape {x.shape}")
    height, width = int_pair("lengths", lengths)
    output = context.output(TensorInfo((), x.dtype), (*x.shape[:-2], height, width // 2 + 1), np.complex64)
    return Computation((output,), lambda array: _transform(jnp.asarray(array), (height, width)), batched=x.ndim > 2)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _transform(x: jax.Array, lengths: Pair) -> jax.Array:
    """In float64, as in LiteRT: in float32, the rounding of a loud frequency would drown the quiet ones."""
    return wide(lambda array: _in_own_type(array.astype(np.float64), lengths).astype(np.complex64))(x)


@_transform.defjvp
def _transform_with_tangent(
    lengths: Pair, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return _transform(*primals, lengths), _in_own_type(*tangents, lengths)


def _in_own_type(x: jax.Array, lengths: Pair) -> jax.Array:
    height, width = lengths
    return jnp.fft.rfft(x[..., :1, :], width) if height == 1 else jnp.fft.rfft2(x, lengths)


def _define_part(name: str, function: Callable[[jax.Array], jax.Array], description: str) -> None:
    def define(context: Context, x: TensorInfo) -> Computation:
        require_type("x", x, (np.complex64,))
        return Computation((context.output(x, dtype=np.float32),), function, batched=True)

    define.__name__, define.__doc__ = name, description
    op(elementwise=True)(define)


_define_part("complex_abs", jnp.abs, "The magnitudes of complex numbers.")
_define_part("imag", jnp.imag, "The imaginary parts of complex numbers.")
_define_part("real", jnp.real, "The real parts of complex numbers.")
