"""Link C programs for each target, and run them here or under qemu. `bench/devices.py` and the tests share this."""

import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

START_UP = Path(__file__).parents[1] / "examples" / "cortex-m"


@dataclass(frozen=True)
class Board:
    compiler: Sequence[str]
    emulator: Sequence[str] = ()
    loader: Sequence[str] = ()  # The emulator's options that come just before the program.

    @property
    def missing_tools(self) -> list[str]:
        return [tool for tool in (*self.compiler[:1], *self.emulator[:1]) if not shutil.which(tool)]

    def link(self, folder: Path, *sources: str) -> Path:
        command = [*self.compiler, "-O1", "-Wall", "-Wextra", "-Werror", *sources, "-lm", "-o", "program"]
        subprocess.run(command, cwd=folder, check=True)
        return folder / "program"

    def run(self, program: Path) -> subprocess.CompletedProcess[str]:
        command = [*self.emulator, *self.loader, program]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)

    def count_instructions(self, program: Path, function: str) -> Counter[str]:
        """Those executed in the first call of a function, by symbol, from qemu's log of the blocks that it runs."""
        command = [*self.emulator, "-d", "in_asm,exec,nochain", *self.loader, program]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        counts, lengths, pending, caller, previous = Counter[str](), dict[str, int](), 0, None, ""
        with subprocess.Popen(command, text=True, **pipes) as process:
            for line in process.stderr:
                if re.match("0x[0-9a-f]+: ", line):  # An instruction of the block that runs next.
                    pending += 1
                elif line.startswith("Trace"):
                    block, symbol = line.split()[3], line.rpartition("]")[2].strip()
                    if pending:
                        lengths[block], pending = pending, 0
                    if symbol == caller:
                        break
                    if caller is None and symbol == function:
                        caller = previous
                    if caller is not None:
                        counts[symbol] += lengths[block]
                    previous = symbol
            process.kill()
        return counts


def _cortex_a(cpu: str) -> Board:
    return Board(["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64", "-cpu", cpu])


def _cortex_m(cpu: str, machine: str, ram: int) -> Board:
    compiler = ["arm-none-eabi-gcc", f"-mcpu={cpu}", "-mfloat-abi=hard", "--specs=rdimon.specs", "-nostartfiles"]
    start_up = [f"-Wl,--defsym=ram={ram:#x}", "-T", str(START_UP / "qemu.ld"), str(START_UP / "start.c")]
    return Board([*compiler, *start_up], ["qemu-system-arm", "-M", machine, "-nographic", "-semihosting"], ["-kernel"])


BOARDS = {
    "host": Board(["gcc"]),
    "x86-64": Board(["gcc"], ["qemu-x86_64", "-cpu", "qemu64"]),
    "x86-64-v2": Board(["gcc"], ["qemu-x86_64", "-cpu", "Nehalem"]),
    "x86-64-v3": Board(["gcc"], ["qemu-x86_64", "-cpu", "Haswell"]),
    "x86-64-v4": Board(["gcc"]),
    "cortex-a53": _cortex_a("cortex-a53"),
    "cortex-a55": _cortex_a("cortex-a76"),  # qemu has no A55, whose instructions are the A76's.
    "cortex-a72": _cortex_a("cortex-a72"),
    "cortex-a76": _cortex_a("cortex-a76"),
    "cortex-m4": _cortex_m("cortex-m4", "mps2-an386", 0x21000000),
    "cortex-m55": _cortex_m("cortex-m55", "mps3-an547", 0x60000000),
}
