"""Copies to shared memory that run some steps ahead of the products that read them."""

from collections.abc import Callable
from dataclasses import dataclass

from acl_jax.codegen.gpu.thread import Integer, Pointer, Thread, Word


def steps_ahead(steps: int, stages: int) -> int:
    """How many are fetched before the first is read."""
    return steps if steps <= stages else stages - 1


@dataclass(frozen=True)
class Pipeline:
    """Shared memory holds `stages` of the `steps` at once. After `fill`, a step is `wait`, a barrier, `refill`."""

    thread: Thread
    steps: int
    stages: int
    fetch_weights: Callable[[Integer], None]  # Each takes the step.
    fetch_pixels: Callable[[Integer], None]

    @property
    def ahead(self) -> int:
        return steps_ahead(self.steps, self.stages)

    def fill(self) -> None:
        for step in range(self.ahead):
            self.fetch_weights(step)
        self.thread.await_inputs()
        for step in range(self.ahead):
            self.fetch_pixels(step)
            self.thread.commit()

    def fill_again(self) -> None:
        """For other pixels and the same weights, which are still there if all the steps fit."""
        for step in range(self.ahead):
            self.fetch_pixels(step)
            if self.ahead < self.steps:
                self.fetch_weights(step)
            self.thread.commit()

    def wait(self) -> None:
        self.thread.wait(self.ahead - 1)

    def refill(self, step: Word) -> None:
        """Start on the stage that the step before has left."""
        if self.ahead < self.steps:
            with self.thread.when(step + self.ahead < self.steps):
                self.fetch_pixels(step + self.ahead)
                self.fetch_weights(step + self.ahead)
        self.thread.commit()


def copy_runs(
    thread: Thread, source: Pointer, target: Integer, threads: int, *, runs: int, size: int, pitch: int
) -> None:
    """The block starts to copy runs of `size` bytes, which are `pitch` apart, to adjacent places."""
    for first in range(0, runs * size, 16 * threads):
        offset, is_whole = first + 16 * thread.index, first + 16 * threads <= runs * size
        skipped = first // size if size % (16 * threads) == 0 else offset // size
        thread.copy(source + (offset + skipped * (pitch - size)), target + offset, 16, is_whole or offset < runs * size)
