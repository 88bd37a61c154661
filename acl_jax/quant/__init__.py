"""Fixed-point arithmetic and rounding modes."""
