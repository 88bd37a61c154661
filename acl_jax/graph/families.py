"""Node kinds that are treated alike."""

CONVOLUTIONS = ("conv2d", "conv2d_transpose", "depthwise_conv2d")
WEIGHTED = (*CONVOLUTIONS, "fully_connected")  # Their inputs are x, w and perhaps a bias.

# They end with an activation function.
ARITHMETIC = ("add", "div", "mul", "sub")
COMPARISONS = ("equal", "greater", "greater_equal", "less", "less_equal", "not_equal")
# Two operands, joined by NumPy's broadcasting.
BINARY = (*ARITHMETIC, *COMPARISONS, "floor_div", "maximum", "minimum", "power", "prelu", "squared_difference")
UNARY = ("abs", "activation", "ceil", "exp", "log", "logical_not", "neg", "rsqrt", "sin", "sqrt", "square")
# Each element of the result comes from the operands' elements in the same place.
ELEMENTWISE = (*BINARY, *UNARY, "cast", "dequantize", "quantize")
