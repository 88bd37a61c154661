"""Random networks, quantized and compiled for each target in turn, against LiteRT. It prints each fault's seed.

python -m fuzz.networks [--minutes 10] [--first-seed 0]
"""

import argparse
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from tests.support.random_networks import check_network

TARGETS = ("host", "cortex-m4", "cortex-m55", "cortex-a53", "cortex-a76")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    end, faults = time.monotonic() + 60 * arguments.minutes, 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in count(arguments.first_seed):
            if time.monotonic() > end:
                break
            try:
                check_network(seed, TARGETS[seed % len(TARGETS)], Path(folder))
            except Exception as error:
                faults += 1
                print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:400]}", flush=True)
    print(f"{faults} faults in {seed - arguments.first_seed} networks")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
