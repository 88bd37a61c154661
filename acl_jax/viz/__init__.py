"""Figures. Nothing else imports matplotlib, and it is not imported until something is drawn."""

from acl_jax.viz.dispatch import show

__all__ = ["show"]
