"""Layouts, tensors, windows, geometry and errors: the descriptions that everything else is built from."""
