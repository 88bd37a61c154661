"""Real PyTorch weights to an int8 .tflite: timm's ResNet-18, built in NCHW, optimised, quantized and saved.

    pip install ".[examples]"
    python examples/resnet18.py PHOTO... --out resnet18_int8.tflite

The photos are cropped at random: some crops to calibrate on, and others to compare the int8 form with the float one.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file

import acl_jax as acl

SIZE = 224
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def fetch_weights() -> dict[str, np.ndarray]:
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def resnet18(weights: Mapping[str, np.ndarray]) -> acl.Model:
    """The network as PyTorch has it. The optimiser folds each batch norm and ReLU into the layer before it."""
    g = acl.GraphBuilder()

    def conv_norm(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        w = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        x = g.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2, name=conv)
        return g.batch_norm(x, *statistics, epsilon=1e-5, name=norm)

    def block(x: Any, name: str) -> Any:
        halves = f"{name}.downsample.0.weight" in weights
        y = g.activation(conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride=2 if halves else 1), "relu")
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        shortcut = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride=2) if halves else x
        return g.activation(g.add(y, shortcut), "relu", name=name)

    x = g.input(acl.TensorInfo((1, 3, SIZE, SIZE), np.float32, "NCHW", name="image"))
    x = g.activation(conv_norm(x, "conv1", "bn1", stride=2), "relu")
    x = g.pool2d(x, "max", 3, stride=2, padding=1)
    for stage in (1, 2, 3, 4):
        x = block(block(x, f"layer{stage}.0"), f"layer{stage}.1")
    x = g.mean(x, (2, 3))
    logits = g.fully_connected(x, weights["fc.weight"], weights["fc.bias"], weights_layout="OI", name="logits")
    return acl.Model(g.build(logits))


def random_crops(photos: Sequence[Path], count: int, seed: int) -> np.ndarray:
    """[count, 3, 224, 224]: squares of at least half a photo's shorter side, normalised as in training."""
    rng = np.random.default_rng(seed)
    images, crops = [Image.open(photo).convert("RGB") for photo in photos], []
    for index in range(count):
        image = images[index % len(images)]
        side = rng.uniform(0.5, 1) * min(image.size)
        left, top = rng.uniform(0, np.subtract(image.size, side))
        crops.append(image.resize((SIZE, SIZE), Image.Resampling.BICUBIC, (left, top, left + side, top + side)))
    return acl.layout.convert((np.array(crops, np.float32) / 255 - MEAN) / STD, "NHWC", "NCHW")


def agreement(float_model: acl.Model, int8_model: acl.Model, crops: np.ndarray) -> tuple[int, int]:
    """For how many crops the float model's top class is the int8 model's top class, and among its top five."""
    best = np.asarray(float_model(crops)).argmax(-1)
    scores = np.asarray(int8_model(int8_model.inputs[0].quantize(crops)), np.int32)
    hits = np.argsort(-scores, kind="stable")[:, :5] == best[:, None]
    return int(hits[:, 0].sum()), int(hits.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description="Quantize timm's ResNet-18 and save it as a .tflite.")
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("resnet18_int8.tflite"))
    arguments = parser.parse_args()
    if arguments.out.suffix != ".tflite":
        parser.error(f"--out must end in .tflite, got {arguments.out}")

    float_model = resnet18(fetch_weights())
    int8_model = acl.quantize_model(float_model, [random_crops(arguments.photos, 32, seed=0)])
    acl.save(int8_model, arguments.out)
    print(f"Wrote {arguments.out}: {int8_model}")
    top1, top5 = agreement(float_model, int8_model, random_crops(arguments.photos, 100, seed=1))
    print(f"Of 100 other crops, the float model's top class is first for {top1}, and in the top five for {top5}.")


if __name__ == "__main__":
    main()
