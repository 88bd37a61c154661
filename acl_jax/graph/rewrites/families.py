"""Node kinds that the rewrites treat alike."""

# Two operands, joined by NumPy's broadcasting.
BINARY = frozenset({"add"})
# Each element of the result comes from the operands' elements in the same place.
ELEMENTWISE = BINARY | {"activation", "dequantize", "quantize"}
