"""Golden vectors: a folder with a file for each tensor of each layer, and a manifest. See `docs/toolkit.md`."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from acl_jax.core.activation import as_activation
from acl_jax.core.errors import ValidationError, one_of, require
from acl_jax.core.files import atomic_folder, contents
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.opdef import Computation
from acl_jax.model.layers import LayerRecord, weighted_layer
from acl_jax.model.model import Model
from acl_jax.model.state import state_names
from acl_jax.workflows.entries import Batch, entries
from acl_jax.workflows.tensor_files import FORMATS, write_tensor

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


def write_dump(
    model: Model, inputs: Sequence[np.ndarray], folder: str | os.PathLike[str], extension: str
) -> dict[str, Any]:
    """Write all of a dump or nothing, and give its manifest. It may take the place of an earlier one."""
    one_of("format", extension, FORMATS)
    batch = Batch(model, inputs)
    compiled, graph = batch.model.compiled, batch.model.compiled.source
    with atomic_folder(folder, replace=_is_only_a_dump(Path(folder))) as draft:
        for piece in batch.pieces():
            for entry in entries(graph, compiled.layers(piece.inputs)):
                start, given = batch.place(piece, entry)
                if given < entry.values.size or not piece.first:
                    path, shape = draft / f"{entry.stem}.{extension}", batch.outline[entry.stem].values.shape
                    write_tensor(path, entry.values.ravel()[given:], shape, start + given)
        layers = list(map(_describe_layer, graph.nodes, compiled.unoptimized.computations, batch.records))
        tensors: dict[str, Any] = {}
        for stem, layer, part, tensor, values in batch.outline.values():
            file = {"file": f"{stem}.{extension}", "dtype": values.dtype.name, "shape": list(values.shape)}
            layers[layer]["files"].append({"part": part, **file})
            if tensor is not None:
                tensors.setdefault(str(tensor), file | _describe_tensor(graph.tensors[tensor]))
        manifest = {
            "format_version": FORMAT_VERSION,
            "format": extension,
            "rounding": model.rounding,
            "inputs": list(graph.own_inputs),
            "outputs": list(graph.own_outputs),
            **(_describe_state(graph, batch.samples) if graph.initial_state else {}),
            "tensors": tensors,
            "layers": layers,
        }
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return manifest


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None if the folder has no manifest of ours."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).is_file() else None
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(manifest, dict) or "format_version" not in manifest:
        return None
    version = manifest["format_version"]
    require(
        version in range(1, FORMAT_VERSION + 1),
        f"{folder / MANIFEST} has format_version {version!r}, but the newest is {FORMAT_VERSION}; upgrade acl_jax",
    )
    return manifest


def _is_only_a_dump(folder: Path) -> bool:
    """Whether a folder holds nothing but files that its own manifest lists."""
    try:
        manifest = read_manifest(folder) or {}
        listed = {MANIFEST, *(file["file"] for layer in manifest["layers"] for file in layer["files"])}
        return all(path.name in listed and path.is_file() for path in contents(folder))
    except (OSError, KeyError, TypeError, ValidationError):
        return False


def _describe_state(graph: Graph, steps: int) -> dict[str, Any]:
    variables = zip(state_names(graph), graph.state_inputs, graph.state_outputs, strict=True)
    return {"steps": steps, "state": [{"name": name, "before": x, "after": y} for name, x, y in variables]}


def _describe_tensor(info: TensorInfo) -> dict[str, Any]:
    quant = info.quant
    quantization = quant and {"scale": quant.scale, "zero_point": quant.zero_point, "axis": quant.axis}
    return {"name": info.name, "quantization": quantization}


def _describe_layer(node: Node, computation: Computation, record: LayerRecord) -> dict[str, Any]:
    options = {key: option for key, option in node.options.items() if key not in ("method", "precision")}
    options |= {key: as_activation(options[key]) for key in ("activation", "function") if key in options}
    layer = computation.layer
    options |= {key: getattr(layer, key) for key in ("layout", "weights_layout") if hasattr(layer, key)}
    if (geometry := getattr(layer, "geometry", None)) and node.kind != "conv2d_transpose":
        options |= {"stride": geometry.stride, "dilation": geometry.dilation, "padding": geometry.padding}
    described = {"index": record.index, "kind": node.kind, "inputs": node.inputs, "outputs": node.outputs}
    described |= {"options": options, "files": []}
    if (weighted := weighted_layer(computation)) and record.clamp:
        described |= {"arithmetic": weighted.arithmetic.name.lower(), "clamp": record.clamp}
        described |= {"multiplier": record.multiplier, "shift": record.shift}
    return {key: _plain(value) for key, value in described.items()}


def _plain(value: object) -> object:
    """In the types of strict JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if is_dataclass(value) and not isinstance(value, Graph):
        value = asdict(value)  # type: ignore[arg-type]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None else str(value)
