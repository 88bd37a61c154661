"""`acl-jax inspect`: what is in a model, and what the optimiser and the backends make of it."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from acl_jax.cli import options
from acl_jax.cli.printing import print_json, print_table, say
from acl_jax.cli.targets import DEVICES_HELP, MICRO, show_target, target_report
from acl_jax.core.display import plain

if TYPE_CHECKING:
    from acl_jax.graph.ir import Graph, Node
    from acl_jax.model.model import Model

Report = dict[str, Any]

_NAME_WIDTH = 60


def command(
    model_path: options.ModelPath,
    rounding: options.Rounding = None,
    backends: options.Backends = None,
    target: Annotated[
        str | None,
        typer.Option("--target", metavar="CPU", help=f"Add the flash and RAM needed by {MICRO}, or on {DEVICES_HELP}."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List a model's layers and costs, what was folded or fused, and what each backend refused.

    Nothing is run. With --backends neon,reference it shows what Arm NN would make of the model on an Arm CPU.
    """
    from acl_jax.codegen.devices import DEVICE_NAMES
    from acl_jax.core.errors import one_of

    if target is not None:
        with options.as_usage_error():
            one_of("--target", target, (*DEVICE_NAMES, MICRO))
    model = options.load_model(model_path, rounding, backends)
    report = _report(model) | ({"target": target_report(model, target)} if target else {})
    if as_json:
        print_json({"model": model_path, **report})
        return
    say(f"{model_path}: rounding {report['rounding']}, backends {', '.join(report['backends'])}")
    for show in (_show_ends, _show_layers, _show_totals, _show_rewrites, _show_refusals):
        say("")
        show(report)
    if target:
        say("")
        show_target(report["target"])


def _report(model: "Model") -> Report:
    from acl_jax.graph import costs

    record = model.compiled.optimization
    source, graph = record.source, record.graph
    methods = _methods(model)
    layers = [
        {
            "index": index,
            "name": node.name,
            "kind": node.kind,
            "inputs": node.inputs,
            "outputs": [_tensor(source, tensor) for tensor in node.outputs],
            "macs": costs.multiply_accumulates(node, source),
            "weight_bytes": costs.constant_bytes(source, node.inputs),
            "runs_in": successor and successor.name,
            "backend": successor and successor.backend,
            "method": methods.get(successor),
        }
        for index, (node, successor) in enumerate(record.successors().items())
    ]
    return {
        "rounding": model.rounding,
        "backends": model.backends,
        "gpu_kernels": _gpu_kernels() if "gpu" in model.backends else None,
        "inputs": [_tensor(source, tensor) for tensor in source.inputs],
        "outputs": [_tensor(source, tensor) for tensor in source.outputs],
        "layers": layers,
        "nodes": [{"name": node.name, "kind": node.kind, "backend": node.backend} for node in graph.nodes],
        "macs": sum(layer["macs"] for layer in layers),
        "weight_bytes": costs.constant_bytes(source, (tensor for node in source.nodes for tensor in node.inputs)),
        "peak_activation_bytes": costs.peak_activation_bytes(graph),
        "rewrites": [
            {"rule": r.rule, "backend": r.backend, "old": [n.name for n in r.old], "new": [n.name for n in r.new]}
            for r in record.rewrites
        ],
        "refusals": [
            {"backend": r.backend, "node": r.node.name, "kind": r.node.kind, "reason": r.reason}
            for r in record.refusals
        ],
    }


def _methods(model: "Model") -> dict["Node | None", str | None]:
    """How each layer is computed; on neon, how ACL would compute it."""
    from acl_jax.ops.acl_choice import acl_method

    program = model.compiled.program
    nodes = zip(model.graph.nodes, program.computations, program.methods, strict=True)
    return {
        node: (computation.layer and acl_method(computation.layer)) if node.backend == "neon" else method
        for node, computation, method in nodes
    }


def _gpu_kernels() -> str:
    """The generated kernels that the GPU runs, or why there are none."""
    from acl_jax.codegen.gpu import hardware
    from acl_jax.codegen.host import host_target

    return host_target("gpu").isa or f"none: {hardware.why_not_here() or 'JAX has no GPU here'}"


def _tensor(graph: "Graph", index: int) -> Report:
    info = graph.tensors[index]
    return {
        "index": index,
        "name": info.name,
        "dtype": str(info.dtype),
        "shape": info.shape,
        "scale": info.quant and info.quant.scale,
        "zero_point": info.quant and info.quant.zero_point,
    }


def _cells(tensor: Report) -> list[object]:
    """Index, type and shape, scale, and zero point."""
    scale, zero_point = tensor["scale"], tensor["zero_point"]
    quantization = [f"{scale:.6g}", zero_point] if isinstance(scale, float) else ["per axis" if scale else "", ""]
    return [tensor["index"], f"{tensor['dtype']}{list(tensor['shape'])}", *quantization]


def _show_ends(report: Report) -> None:
    rows = [
        [f"{role} {position}", *_cells(tensor), plain(tensor["name"] or "", _NAME_WIDTH)]
        for role in ("Input", "Output")
        for position, tensor in enumerate(report[f"{role.lower()}s"])
    ]
    print_table(["", "Tensor", "Shape", "Scale", "Zero", "Name"], rows, right=(1, 4))


def _show_layers(report: Report) -> None:
    rows: list[list[object]] = []
    for layer in report["layers"]:
        first, *others = map(_cells, layer["outputs"])
        costs = [f"{layer[key]:,}" if layer[key] else "" for key in ("macs", "weight_bytes")]
        rows.append([layer["index"], layer["name"], *first, *costs, layer["backend"] or "-", layer["method"] or ""])
        rows += [["", "", *cells, "", "", "", ""] for cells in others]
    header = ["#", "Layer", "Tensor", "Output", "Scale", "Zero", "MACs", "Weight bytes", "Backend", "Method"]
    print_table(header, rows, right=(0, 2, 5, 6, 7))


def _show_totals(report: Report) -> None:
    shares = Counter(node["backend"] for node in report["nodes"])
    nodes = ", ".join(f"{count} on {backend}" for backend, count in shares.items()) or "none"
    rows = [
        ["Layers", f"{len(report['layers'])}; after optimisation {nodes}"],
        ["MACs", f"{report['macs']:,}"],
        ["Weights", f"{report['weight_bytes']:,} bytes"],
        ["Activations", f"{report['peak_activation_bytes']:,} bytes at their peak"],
    ]
    if report["gpu_kernels"]:
        rows.append(["GPU kernels", report["gpu_kernels"]])
    print_table(None, rows)


def _show_rewrites(report: Report) -> None:
    say(f"Rewrites: {len(report['rewrites']) or 'none'}")
    rows = [
        [r["backend"] or "generic", r["rule"], f"{' + '.join(r['old'])} -> {' + '.join(r['new']) or 'removed'}"]
        for r in report["rewrites"]
    ]
    print_table(None, rows, indent=2)


def _show_refusals(report: Report) -> None:
    say(f"Refusals: {len(report['refusals']) or 'none'}")
    print_table(None, [[r["backend"], r["node"], r["reason"]] for r in report["refusals"]], indent=2)
