"""A small int8 model that ships with the package, and the digits that it reads."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from acl_jax.core.errors import integer
from acl_jax.model.files import load
from acl_jax.model.model import Model
from acl_jax.workflows.demo.digits import draw_digits

__all__ = ["MODEL_PATH", "draw_digits", "load_demo"]

MODEL_PATH = Path(__file__).with_name("digits_int8.tflite")  # Made by scripts/train_demo_model.py.


def load_demo(count: int = 10, *, seed: int = 0) -> tuple[Model, NDArray[np.int8], NDArray[np.int64]]:
    """(the bundled int8 digit classifier, newly drawn images [count, 32, 32, 1] for it, their labels [count]).

    >>> model, images, labels = load_demo(4)
    >>> model(images).argmax(-1).tolist(), labels.tolist()
    ([0, 1, 2, 3], [0, 1, 2, 3])
    """
    return load(MODEL_PATH), *draw_digits(integer("count", count, minimum=0), integer("seed", seed, minimum=0))
