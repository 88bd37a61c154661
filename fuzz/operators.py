"""Run random operators both here and in an interpreter, and print each case in which they disagree.

    python -m fuzz.operators --minutes 20

Each round draws every operator once, with any of its types and options, and with odd ranks, far scales and special
values. A round depends only on its seed, so `--seed` repeats one. The exit code is 1 if anything disagreed.
"""

import argparse
import sys
import time

import jax

from tests.support.operator_cases import MAKERS
from tests.support.operator_differential import RESOLVERS, Differential
from tests.support.operator_extremes import extreme_case
from tests.support.operator_oracle import Oracle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*", default=list(MAKERS), help="their names; by default all")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--rounding", choices=RESOLVERS, default="tflite")
    parser.add_argument("--python", default=sys.executable, help="of the environment that has the interpreter")
    arguments = parser.parse_args()
    if unknown := set(arguments.operators) - set(MAKERS):
        parser.error(f"no such operator: {', '.join(sorted(unknown))}")

    deadline, seed, found = time.monotonic() + 60 * arguments.minutes, arguments.seed, 0
    with Oracle(RESOLVERS[arguments.rounding], arguments.python) as oracle:
        differential = Differential(oracle, arguments.rounding)
        while seed == arguments.seed or time.monotonic() < deadline:
            for fault in differential.faults(extreme_case(name, seed) for name in arguments.operators):
                print(f"seed {seed}: {fault}", flush=True)
                found += 1
            jax.clear_caches()  # JAX keeps every program.
            seed += 1
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in differential.tally.most_common())
    print(f"{found} faults in seeds {arguments.seed} to {seed - 1}. Cases: {outcomes}.")
    return int(found > 0)


if __name__ == "__main__":
    sys.exit(main())
