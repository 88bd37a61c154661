"""Fuzz `acl.load`: any bytes give `ModelError`, or a model that can be traced and saved.

    python -m fuzz.load WORK_FOLDER --minutes 20

The corpus in the folder starts from models that we generate, and is kept for the next run. The first input for each
distinct fault is written beside it, and the run goes on. A hang or passing the memory cap ends it.
"""

import argparse
import hashlib
import random
import resource
import sys
import traceback
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import atheris
import jax

with atheris.instrument_imports(include=["acl_jax"], enable_loader_override=False):
    import acl_jax as acl
    import acl_jax.model.files

from acl_jax.tflite.exporter import to_record
from acl_jax.tflite.packed import packed_files, with_packed_files
from acl_jax.tflite.writer import write
from tests.support.damage import spoil_fields
from tests.support.exports import small_files
from tests.support.programs import PROGRAMS, file_of
from tests.support.stored_weights import densified, four_bit_layers

MEMORY_CAP_MIB = 3072
HANG_SECONDS = 60
# Each input gets one of these, always the same, so that a fault can be repeated.
_SETTINGS = (
    {},
    {"backends": ("neon", "reference")},
    {"backends": ("gpu", "reference"), "rounding": "xnnpack"},
    {"backends": ("reference",), "rounding": "tflite_micro"},
)
_MODELS_BETWEEN_CLEARS = 500  # JAX keeps every trace.


class Target:
    def __init__(self, folder: Path) -> None:
        self._folder, self._models = folder, 0

    def __call__(self, data: bytes) -> None:
        try:
            self._use(data)
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "acl_jax" in frame.filename]
            place = "-".join(f"{Path(frame.filename).stem}.{frame.name}" for frame in frames[-2:])
            path = self._folder / f"fault-{type(error).__name__}-{place}.tflite"
            if not path.exists():
                path.write_bytes(data)
                print(f"FAULT {path}: {error}", file=sys.stderr)

    def _use(self, data: bytes) -> None:
        try:
            model = acl.load(data, **_SETTINGS[zlib.crc32(data) % len(_SETTINGS)])
        except acl.ModelError:
            return
        self._models += 1
        if self._models % _MODELS_BETWEEN_CLEARS == 0:
            jax.clear_caches()
        jax.eval_shape(model, *(jax.ShapeDtypeStruct(info.shape, info.dtype) for info in model.inputs))
        with suppress(acl.ModelError):
            packed_files(model.compiled.module.file)
            write(to_record(model.compiled.module))


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Changed bytes seldom get past the reader, so one input in three has a field changed instead."""
    if seed % 3 == 0:
        with suppress(acl.ModelError, KeyError):  # The writer has no number for an unknown operator or type.
            return spoil_fields(data, random.Random(seed))[:max_size]
    return atheris.Mutate(data, max_size)


def write_seeds(corpus: Path) -> None:
    files = [*small_files().values(), *map(file_of, (*PROGRAMS, densified, four_bit_layers))]
    corpus.mkdir(parents=True, exist_ok=True)
    for data in (*files, with_packed_files(files[0], {"labels.txt": b"cat\ndog\n"})):
        (corpus / hashlib.sha1(data).hexdigest()).write_bytes(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=20)
    arguments = parser.parse_args()
    folder = arguments.folder
    write_seeds(folder / "corpus")
    # libFuzzer samples the memory in use once a second; the kernel's limit also catches one huge request.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_MIB * 2**20,) * 2)
    warnings.simplefilter("error", RuntimeWarning)
    flags = {
        "max_total_time": round(60 * arguments.minutes),
        "rss_limit_mb": MEMORY_CAP_MIB,
        "timeout": HANG_SECONDS,
        "report_slow_units": HANG_SECONDS,
        "max_len": 2**14,
        "artifact_prefix": f"{folder}/fault-",
        "print_final_stats": 1,
    }
    command = [sys.argv[0], str(folder / "corpus"), *(f"-{name}={value}" for name, value in flags.items())]
    atheris.Setup(command, Target(folder), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
