"""Naming the files that people mistake for a `.tflite` that can be run."""

import re

from acl_jax.core.errors import ModelError, UnsupportedError
from acl_jax.tflite.records import ModelRecord

HEAD_BYTES = 1024  # All that `check_identity` needs of a file.

_CONVERT = "convert it with tf.lite.TFLiteConverter"
# How a file starts, and what it then is. The first match wins.
_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(\.\./)*(/|\.git/)annex/objects/": "a git-annex pointer; fetch the real file with `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": "an HTML or XML page; download the raw file",
    rb"PK\x03\x04.{26}(metadata\.json.*keras_version|config\.json)": f"a Keras model; {_CONVERT}",
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": "a PyTorch checkpoint; convert the model with litert-torch",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive; unpack it (a MediaPipe .task is one too) and load the .tflite inside",
    rb"\x1f\x8b\x08|.{257}ustar": "a gzip or tar archive; unpack it and load the .tflite inside",
    rb"\x89HDF\r\n": f"a Keras model (HDF5); {_CONVERT}",
    rb"\x08\x01\x12|\n.{1,5}\n.{1,80}\x12\x0bPlaceholder": f"a TensorFlow SavedModel or frozen graph; {_CONVERT}",
    rb".{4}ORTM": "an ONNX model in onnxruntime's own format; load the .onnx that it was made from",
    rb"\x89PNG|\xff\xd8\xff|RIFF.{4}WEBP": "an image; give the model first, then its inputs",
    rb"\x93NUMPY": "a NumPy array; give the model first, then its inputs",
}
# Compilers for accelerators replace a network with one custom operator that holds their machine code.
_COMPILED_FOR = {
    "DISPATCH_OP": "an NPU by LiteRT",
    "edgetpu-custom-op": "the Edge TPU",
    "ethos-u": "Ethos-U by Vela",
    "NeutronGraph": "NXP's Neutron NPU",
    "vsi-npu": "a VeriSilicon NPU",
}
# What to do about things that are refused, by a pattern in their names.
_ADVICE = {
    r"operator Flex|VARIANT": "Flex operators run TensorFlow itself; convert the model again with only TFLITE_BUILTINS "
    "in supported_ops, after replacing the layers that need more",
    r"STRING|HASHTABLE": "JAX has no strings; do the tokenizing or look-up outside, and convert the part after it",
    r"custom operator (?!Flex)": "a custom operator's code is not in the file; convert the model without it",
    r"depends? on the model's inputs|different shapes|operator (WHERE|UNIQUE)\b": "every shape must follow from the "
    "inputs' shapes; convert the model with fixed sizes, or without the part that selects",
}


def check_identity(head: bytes) -> None:
    """Raise unless a file that starts like this is a `.tflite`."""
    if not head:
        raise ModelError("the model is empty")
    if head[4:8] == b"TFL3":
        return
    for pattern, what in _LOOKALIKES.items():
        if re.match(pattern, head[:HEAD_BYTES], re.DOTALL):
            raise ModelError(f"this is not a .tflite model, but {what}")
    raise ModelError(f"this is not a .tflite model: bytes 4 to 8 must be b'TFL3', got {head[4:8]!r}; nor is it ONNX")


def advice(refused: str) -> str:
    """Indented lines, to follow a list of what is unsupported."""
    return "".join(f"\n  {text}" for pattern, text in _ADVICE.items() if re.search(pattern, refused))


def check_not_compiled(record: ModelRecord) -> None:
    for operator in record.operators:
        if operator.code == "CUSTOM" and operator.custom_code in _COMPILED_FOR:
            raise UnsupportedError(
                f"the model was compiled for {_COMPILED_FOR[operator.custom_code]}, and only that hardware runs its "
                f"operator {operator.custom_code}; load the .tflite that it was compiled from"
            )
