"""The distinct convolutions of MobileNetV2 and ResNet-50 on 224x224 images, worked out from their block tables."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple


class Shape(NamedTuple):
    """A square convolution with "SAME" padding."""

    size: int  # The input's height and width.
    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    depthwise: bool = False

    def x_shape(self, batch: int = 1) -> tuple[int, int, int, int]:
        """NHWC."""
        return batch, self.size, self.size, self.inputs

    @property
    def w_shape(self) -> tuple[int, int, int, int]:
        """HWIO."""
        return self.kernel, self.kernel, 1 if self.depthwise else self.inputs, self.outputs

    @property
    def macs(self) -> int:
        """Multiply-adds for one image."""
        return (self.size // self.stride * self.kernel) ** 2 * self.w_shape[2] * self.outputs

    def __str__(self) -> str:
        channels = f"depthwise {self.inputs}" if self.depthwise else f"{self.inputs} to {self.outputs}"
        return f"{self.size}x{self.size}, {self.kernel}x{self.kernel}/{self.stride}, {channels}"


def _mobilenet_v2() -> Iterator[Shape]:
    yield Shape(224, 3, 32, kernel=3, stride=2)
    size, channels = 112, 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, outputs, blocks, first_stride in stages:
        for stride in (first_stride, *(1,) * (blocks - 1)):
            hidden = expansion * channels
            if expansion > 1:
                yield Shape(size, channels, hidden)
            yield Shape(size, hidden, hidden, kernel=3, stride=stride, depthwise=True)
            size, channels = size // stride, outputs
            yield Shape(size, hidden, outputs)
    yield Shape(size, channels, 1280)


def _resnet_50() -> Iterator[Shape]:
    """Version 1.5, which strides in the 3x3 convolution."""
    yield Shape(224, 3, 64, kernel=7, stride=2)
    size, channels = 56, 64
    for width, blocks, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        yield Shape(size, channels, 4 * width, stride=first_stride)  # The shortcut.
        for stride in (first_stride, *(1,) * (blocks - 1)):
            yield Shape(size, channels, width)
            yield Shape(size, width, width, kernel=3, stride=stride)
            size, channels = size // stride, 4 * width
            yield Shape(size, width, channels)


# In running order, each with the number of layers that have it.
MOBILENET_V2 = Counter(_mobilenet_v2())
RESNET_50 = Counter(_resnet_50())
NETWORKS = {"MobileNetV2": MOBILENET_V2, "ResNet-50": RESNET_50}
