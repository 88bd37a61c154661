"""Bytes to `Graph` and back: the only code that knows the `.tflite` schema."""
