"""Write the ONNX files of `tests/onnx/exported/`: small networks with random weights, as PyTorch exports them.

    pip install ".[bench]"
    python -m scripts.export_torch_networks

They are kept in the repository so that the tests need no PyTorch. Each is written by both of its exporters.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import efficientnet, mobilenetv3, resnet

FOLDER = Path(__file__).parents[1] / "tests" / "onnx" / "exported"


def conv(inputs: int, outputs: int, activation: type[nn.Module], size: int = 3, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def residual() -> nn.Module:
    stem = conv(3, 8, nn.ReLU, 7, 2), nn.MaxPool2d(3, 2, 1)
    blocks = resnet.BasicBlock(8, 8), resnet.BasicBlock(8, 16, 2, conv(8, 16, nn.Identity, 1, 2))
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))


def mobilenet_v3() -> nn.Module:
    block = partial(mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1)
    blocks = [block(8, 3, 16, 8, False, "RE", 2), block(8, 5, 24, 8, True, "HS", 1)]
    return mobilenetv3.MobileNetV3(blocks, last_channel=16, num_classes=10)


def efficient() -> nn.Module:
    blocks = [efficientnet.MBConvConfig(1, 3, 1, 8, 8, 1), efficientnet.MBConvConfig(3, 5, 2, 8, 8, 2)]
    return efficientnet.EfficientNet(blocks, dropout=0.2, num_classes=10)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(conv(a, b, nn.ReLU) for a, b in ((3, 4), (4, 8), (8, 8)))
        self.up = nn.ConvTranspose2d(8, 4, 2, 2)
        self.middle, self.last = conv(12, 4, nn.ReLU), nn.Conv2d(8, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        whole = self.down[0](x)
        half = self.down[1](functional.max_pool2d(whole, 2))
        y = self.middle(torch.cat([half, self.up(self.down[2](functional.max_pool2d(half, 2)))], 1))
        return self.last(torch.cat([whole, functional.interpolate(y, scale_factor=2, mode="bilinear")], 1))


class Yolo(nn.Module):
    """It ends as YOLOv8 does: boxes in pixels and scores from 0 to 1, in one tensor."""

    def __init__(self) -> None:
        super().__init__()
        layer = partial(conv, activation=nn.SiLU)
        self.stem = nn.Sequential(layer(3, 8, stride=2), layer(8, 8, stride=2))
        self.inner, self.down, self.pooled = layer(4, 4), layer(12, 8, stride=2), layer(16, 8, size=1)
        self.heads = nn.ModuleList(nn.Conv2d(channels, 4 * 4 + 3, 1) for channels in (20, 8))

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.stem(x).chunk(2, 1)
        fine = torch.cat([a, b, b + self.inner(b)], 1)
        coarse = self.down(fine)
        coarse = self.pooled(torch.cat([coarse, functional.max_pool2d(coarse, 5, 1, 2)], 1))
        maps = torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], 1), coarse
        rows = torch.cat([head(each).flatten(2) for head, each in zip(self.heads, maps, strict=True)], 2)
        bins, scores = rows.split((16, 3), 1)
        sides = (bins.view(len(x), 4, 4, -1).softmax(2) * torch.arange(4.0)[:, None]).sum(2)
        return torch.cat([sides * 200 + torch.arange(rows.shape[2]), scores.sigmoid()], 1)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.places = nn.Conv2d(3, 16, 8, 8), nn.Parameter(torch.randn(1, 16, 16))
        self.block = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True, norm_first=True)
        self.head = nn.Linear(16, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.block(self.patches(x).flatten(2).transpose(1, 2) + self.places)[:, 0])


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.cells, self.head = kind(6, 8, 2, batch_first=True, bidirectional=True), nn.Linear(16, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.cells(x)[0][:, -1])


IMAGE, SEQUENCE = (3, 32, 32), (5, 6)
NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet": (residual, IMAGE),
    "mobilenet_v3": (mobilenet_v3, IMAGE),
    "efficientnet": (efficient, IMAGE),
    "unet": (UNet, IMAGE),
    "yolo": (Yolo, IMAGE),
    "transformer": (Transformer, IMAGE),
    "lstm": (partial(Recurrent, nn.LSTM), SEQUENCE),
    "gru": (partial(Recurrent, nn.GRU), SEQUENCE),
}


def with_statistics(network: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """Batch norms that have seen data keep the activations at a size that a trained network would have."""
    with torch.no_grad():
        for _ in range(300):
            network(torch.randn(4, *shape))
    return network.eval().requires_grad_(False)


def export(network: nn.Module, shape: tuple[int, ...], path: Path, *, dynamo: bool) -> None:
    torch.onnx.export(network, (torch.randn(1, *shape),), path, dynamo=dynamo, external_data=False, verbose=False)
    model = onnx.load(path)
    for item in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        del item.metadata_props[:]  # Stack traces, which are most of a small file.
    onnx.save(model, path)


def main() -> None:
    torch.backends.mha.set_fastpath_enabled(False)
    for name, (make, shape) in NETWORKS.items():
        torch.manual_seed(0)
        network = with_statistics(make(), shape)
        export(network, shape, FOLDER / f"{name}.onnx", dynamo=True)
        export(network, shape, FOLDER / f"{name}_traced.onnx", dynamo=False)


if __name__ == "__main__":
    main()
