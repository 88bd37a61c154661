"""ACL's windows, access patterns and valid regions. Unlike shapes, they count dimensions innermost first."""

from acl_jax.core.access import AccessPattern, Horizontal, Rectangle, Static, Vertical, update_window_and_padding
from acl_jax.core.window import Dimension, ValidRegion, Window, calculate_max_enlarged_window, calculate_max_window

__all__ = [
    "AccessPattern",
    "Dimension",
    "Horizontal",
    "Rectangle",
    "Static",
    "ValidRegion",
    "Vertical",
    "Window",
    "calculate_max_enlarged_window",
    "calculate_max_window",
    "update_window_and_padding",
]
