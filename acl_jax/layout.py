"""Convert shapes, axes, activations and weights between layouts such as "NHWC" and "OIHW"."""

from acl_jax.core.layout import *  # noqa: F403
from acl_jax.core.layout import __all__ as __all__
