"""What a model needs on a target, for `compile` and for `inspect --target`."""

from typing import TYPE_CHECKING, Any

from acl_jax.cli.printing import print_table, say

if TYPE_CHECKING:
    from acl_jax.model.device import DeviceModel
    from acl_jax.model.model import Model

Report = dict[str, Any]

MICRO = "tflite-micro"
DEVICES_HELP = (
    "host, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, cortex-a53, cortex-a55, cortex-a72, cortex-a76, "
    "cortex-m4 or cortex-m55"
)


def target_report(model: "Model", target: str) -> Report:
    """A model that cannot be compiled has its refusals, and no sizes."""
    from acl_jax.codegen.devices import device_named
    from acl_jax.model.device import compile_for_device, device_program, refused_nodes

    if target == MICRO:
        return _micro_report(model)
    device = device_named(target)
    refusals = [
        {"node": node.name, "kind": node.kind, "reason": f"there is no generated kernel for {case}"}
        for node, case in refused_nodes(device_program(model.compiled, device)).items()
    ]
    sizes = {} if refusals else memory_report(compile_for_device(model.compiled, device, "model"))
    return {"target": target, **sizes, "refusals": refusals}


def memory_report(compiled: "DeviceModel") -> Report:
    from acl_jax.model.device import size_of

    code, ends = compiled.object, sum(map(size_of, (*compiled.inputs, *compiled.outputs)))
    return {
        "target": compiled.device.name,
        "instruction_set": compiled.device.isa.name,
        "flash_bytes": code.flash_bytes,
        "code_bytes": code.text_bytes,
        "constant_bytes": code.constant_bytes,
        "ram_bytes": code.arena_bytes + ends + code.stack_bytes,
        "arena_bytes": code.arena_bytes,
        "state_bytes": code.state_bytes,
        "input_output_bytes": ends,
        "stack_bytes": code.stack_bytes,
        "peak_layer": compiled.fullest_layer,
    }


def _micro_report(model: "Model") -> Report:
    from acl_jax.tflite import micro
    from acl_jax.tflite.exporter import to_record
    from acl_jax.tflite.reader import read
    from acl_jax.tflite.writer import write

    file = model.compiled.module.file or write(to_record(model.compiled.module))
    record = read(file)
    refusals = [
        {"node": f"subgraph {number}, " * bool(number) + f"operator {index}", "kind": code, "reason": reason}
        for number, index, code, reason in micro.refusals(record)
    ]
    sizes = {"file_bytes": len(file), "arena_bytes": micro.arena_bytes(record)}
    return {"target": MICRO, **sizes, "resolver": micro.resolver_methods(record), "refusals": refusals}


def show_target(report: Report) -> None:
    refused = f"it refuses {len(report['refusals'])} of the operators" if report["refusals"] else "it runs the model"
    say(f"Target {report['target']}: {refused}")
    print_table(None, [[r["node"], r["kind"], r["reason"]] for r in report["refusals"]], indent=2)
    if "flash_bytes" in report:
        show_memory(report)
    elif report["target"] == MICRO:
        calls = " ".join(f"{method}();" for method in report["resolver"])
        rows = [
            ["Flash", f"{report['file_bytes']:,} bytes for the file, beside Micro's own code"],
            ["Arena", f"about {report['arena_bytes']:,} bytes, with the inputs and outputs"],
            ["Resolver", f"MicroMutableOpResolver<{len(report['resolver'])}>: {calls}"],
        ]
        print_table(None, rows)


def show_memory(report: Report) -> None:
    state = f", of which {report['state_bytes']:,} are state" * bool(report["state_bytes"])
    peak = f"; fullest at {report['peak_layer']}" * bool(report["peak_layer"])
    rows = [
        ("Flash", "flash_bytes", ""),
        ("  Constants", "constant_bytes", ""),
        ("  Code", "code_bytes", ""),
        ("RAM", "ram_bytes", ""),
        ("  Arena", "arena_bytes", state + peak),
        ("  Inputs and outputs", "input_output_bytes", ""),
        ("  Stack", "stack_bytes", " at most"),
    ]
    width = len(f"{max(report['flash_bytes'], report['ram_bytes']):,}")
    print_table(None, [[title, f"{report[key]:>{width},} bytes{remark}"] for title, key, remark in rows])
