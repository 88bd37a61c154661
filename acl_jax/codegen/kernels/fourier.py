"""The Fourier transform of rows of floats, whose length is a power of two. As in LiteRT, it works in float64."""

from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.schedule import Address, Microkernel, Planner

_COMPLEX_BYTES = 16


@dataclass(frozen=True)
class Fourier(Microkernel):
    """Radix 2, in place in `work`. A complex number is a vector of two."""

    def emit(
        self, b: Builder, x: Value, places: Value, turns: Value, work: Value, out: Value, *, first: Value, end: Value,
        row_bytes: Value, given: Value, length: Value,
    ) -> None:  # fmt: skip
        """Element i goes to `places[i]`. A row has `given` elements, and zeros after them."""
        size, results = length * _COMPLEX_BYTES, (length >> 1) + 1
        with b.loop(first, end) as row:
            with b.loop(0, length) as index:
                value = b.load(x + row * row_bytes, np.float32, 1, at=index.at_most(given - 1) * 4)
                place = b.load(places, np.int32, at=index * 4).astype(b.word) * _COMPLEX_BYTES
                b.store(work, (index < given).choose(value, 0).astype(np.float64).resized(2), at=place)
            half = b.variable(_COMPLEX_BYTES)
            with b.forever() as leave_if:
                leave_if(half.get() >= size)
                with b.loop(0, half.get(), _COMPLEX_BYTES) as offset:
                    turn = b.load(turns, np.float64, 2, at=offset * (size / half.get() >> 1))
                    cosines, sines = turn.shuffle([0, 0]), turn.shuffle([1, 1]) * b.constant([-1, 1], np.float64, 2)
                    with b.loop(offset, size, half.get() * 2) as at:
                        even, odd = (b.load(work, np.float64, 2, at=each) for each in (at, at + half.get()))
                        turned = odd * cosines + odd.shuffle([1, 0]) * sines
                        b.store(work, even + turned, at=at)
                        b.store(work, even - turned, at=at + half.get())
                half.add(half.get())
            with b.loop(0, results) as index:
                result = b.load(work, np.float64, 2, at=index * _COMPLEX_BYTES).astype(np.float32)
                b.store(out, result, at=(row * results + index) * 8)


def fourier(plan: Planner, x: Address, out: Address, *, row_size: int, given: int, length: int) -> None:
    """Add a phase, in which each sample is a row of `row_size` floats, of which the first `given` are transformed."""
    bits = length.bit_length() - 1
    places = np.arange(length, dtype=np.int32).reshape([2] * bits).T  # The bits of each index, reversed.
    turns = np.exp(-2j * np.pi * np.arange(max(length // 2, 1)) / length)
    addresses = plan.constant(places), plan.constant(turns), plan.scratch("work", length * _COMPLEX_BYTES)
    sizes, kernel = {"row_bytes": 4 * row_size, "given": min(given, length), "length": length}, Fourier(plan.isa)
    plan.share(
        plan.samples,
        plan.samples * length * (2 * bits + 5),
        lambda rows: [kernel(x, *addresses, out, first=rows.start, end=rows.stop, **sizes)],
    )
