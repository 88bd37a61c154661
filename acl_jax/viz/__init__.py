"""Figures and pictures. Nothing else imports matplotlib, and it is not imported until `show` is called."""

from acl_jax.viz.dispatch import show
from acl_jax.viz.photos import draw

__all__ = ["draw", "show"]
