"""int64 values as pairs of int32 words, which JAX keeps whole whatever `jax_enable_x64` says."""

import numpy as np

from acl_jax.core.tensor import Array


def to_words(values: Array) -> Array:
    """[2, ...]: the low words and then the high ones, of int32 or int64 values."""
    words = values.astype(np.int32), (values >> 31 >> 1).astype(np.int32)
    return values.__array_namespace__().stack(words)


def from_words(words: Array) -> Array:
    """The inverse. For JAX arrays, call it inside `wide`."""
    return words[1].astype(np.int64) << 32 | words[0].astype(np.uint32).astype(np.int64)
