"""Compile the kernels of seeded networks for every instruction set, whatever this CPU has.

python -m fuzz.kernels [--minutes 5] [--seed 0]

LLVM can abort, or never finish, on vectors of unusual shapes. A kernel that does either is printed last.
"""

import argparse
import faulthandler
import sys
import time
from itertools import count

import numpy as np

import acl_jax as acl
from acl_jax.codegen import machine_code
from acl_jax.codegen.devices import DEVICE_NAMES, device_named
from acl_jax.codegen.ir import Builder
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.schedule import Microkernel, Planner
from acl_jax.core.target import Target
from acl_jax.model.program import Program
from acl_jax.quant.rounding import ROUNDINGS
from tests.support.kernel_networks import Network, others

MOST_SECONDS = 20


def network(rng: np.random.Generator) -> acl.Model:
    dtype, (first, second, third) = (
        rng.choice([np.int8, np.uint8, np.float32]),
        rng.integers(1, rng.choice([9, 70]), size=3),
    )
    if rng.random() < 0.2:
        return acl.Model(others(dtype, int(first)))
    net = Network(dtype, (*rng.integers(1, 12, size=2).tolist(), int(first)))
    x = net.conv(net.x, int(rng.integers(1, 4)), int(second), activation=rng.choice([None, "relu"]))
    w, ending = net.weights(*rng.integers(1, 8, size=2), 1, second), net.ending(rng.choice([0.03, 0.03, 1e-5]))
    window = {"stride": int(rng.integers(1, 4)), "dilation": int(rng.integers(1, 3)), "padding": "SAME"}
    if rng.random() < 0.2:  # Accumulators.
        return acl.Model(
            net.g.build(net.g.depthwise_conv2d(x, w, **window), net.g.conv2d(x, net.weights(1, 1, second, third)))
        )
    y = net.conv(net.g.depthwise_conv2d(x, w, **window, **ending), 1, int(third))
    y = net.g.fully_connected(y, net.weights(third, first), **net.ending())
    return acl.Model(net.g.build(y, *[x] * rng.integers(2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    end, seen = time.monotonic() + 60 * arguments.minutes, set[Microkernel]()
    for seed in count(arguments.seed):
        rng = np.random.default_rng(seed)
        isa, rounding = ISAS[rng.choice(list(ISAS))], ROUNDINGS[rng.choice(list(ROUNDINGS))]
        triple, cpu = f"{isa.machine or rng.choice(['x86_64', 'aarch64'])}-unknown-linux-gnu", None
        if isa.is_small:
            triple, cpu = next((d.triple, d.cpu) for d in map(device_named, DEVICE_NAMES) if d.isa == isa)
        for segment in Program(network(rng).graph, rounding, Target("cpu", isa.name)).segments:
            plan = Planner(isa, 1, 1)
            for kernel in set(plan.finish(segment.function.plan(plan)).kernels) - seen:
                print(f"seed {seed}, {triple}: {kernel}", file=sys.stderr)
                faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
                kernel.define(module := Builder(isa.word), "kernel")
                machine_code.compile_module(module, kernel.isa, triple, cpu)
                faulthandler.cancel_dump_traceback_later()
                seen.add(kernel)
        if time.monotonic() > end:
            print(f"{len(seen):,} kernels compiled.")
            return


if __name__ == "__main__":
    main()
