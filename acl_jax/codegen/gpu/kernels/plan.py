"""What the kernels of layers have in common: the arrays that they take and give."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from acl_jax.codegen.gpu.kernels.layer import Layer
from acl_jax.codegen.gpu.kernels.residual import TERMS_BYTES, Addend, ResidualForm
from acl_jax.codegen.gpu.ptx import Kernel
from acl_jax.codegen.gpu.thread import Pointer, Thread


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """Layers for a batch, with their tiles chosen.

    The kernel takes the image and each layer's parameters. With a residual, the other tensor follows the image, and
    the residual's terms follow the parameters.
    """

    batch: int
    residual: ResidualForm | None = None

    @property
    @abstractmethod
    def layers(self) -> Sequence[Layer]: ...

    @abstractmethod
    def kernel(self) -> Kernel: ...

    @abstractmethod
    def run(
        self, thread: Thread, x: Pointer, parameters: Sequence[Pointer], addend: Addend | None, out: Pointer
    ) -> None:
        """One thread's work."""

    def __call__(self, thread: Thread, *pointers: Pointer) -> None:
        if self.residual:
            x, other, *parameters, terms, out = pointers
            self.run(thread, x, parameters, Addend(self.residual, other, terms), out)
        else:
            self.run(thread, pointers[0], pointers[1:-1], None, pointers[-1])

    def _kernel(self, name: str, *, blocks: int, warps: int, shared_bytes: int, resident: int = 1) -> Kernel:
        first, last = self.layers[0], self.layers[-1]
        sizes = [self.batch * first.input_bytes, *(layer.parameter_bytes for layer in self.layers)]
        if self.residual:
            sizes = [sizes[0], self.batch * last.output_bytes, *sizes[1:], TERMS_BYTES]
        arrays = tuple(sizes), self.batch * last.output_bytes, last.output_dtype
        return Kernel(name, self, first.architecture, *arrays, blocks, warps, shared_bytes, resident)
