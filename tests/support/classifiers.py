"""Small classifiers and labelled images for them, which compile in a moment."""

import numpy as np
from PIL import Image

import acl_jax as acl

SIZE, CLASSES = 8, 7


def image_classifier():
    """int8 [1, 8, 8, 3] to 7 logits, with seeded weights. Its coarse output scale makes ties common."""
    weights = np.random.default_rng(0).integers(-127, 128, (SIZE * SIZE * 3, CLASSES), dtype=np.int8)
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, SIZE, SIZE, 3), np.int8, "NHWC", acl.Quantization(1 / 128)))
    w = acl.Tensor(weights, quant=acl.Quantization(1 / 128))
    flat = g.reshape(x, (1, SIZE * SIZE * 3))
    return acl.Model(g.build(g.fully_connected(flat, w, out_quant=acl.Quantization(2.0, 3))))


def passthrough(shape, dtype=np.float32, quant=None):
    """A model whose scores are its input, as [batch, everything else]."""
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo(shape, dtype, quant=quant))
    return acl.Model(g.build(g.reshape(x, (shape[0], int(np.prod(shape[1:]))))))


def write_images(folder, count):
    """`count` images, in a subfolder for each class. Returns their names, their int8 inputs and their labels."""
    pixels = np.random.default_rng(1).integers(0, 256, (count, SIZE, SIZE, 3), dtype=np.uint8)
    labels = np.arange(count) % CLASSES
    names = [f"class {label}/café {index}.png" for index, label in enumerate(labels)]
    for name, image in zip(names, pixels, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return names, (pixels.astype(np.int16) - 128).astype(np.int8), labels


def right_answers(scores, labels):
    """(top-1, top-5) counts, by Python's stable sort."""
    orders = [sorted(range(len(row)), key=lambda index, row=row: -float(row[index])) for row in scores]
    return tuple(sum(label in order[:k] for label, order in zip(labels, orders, strict=True)) for k in (1, 5))
