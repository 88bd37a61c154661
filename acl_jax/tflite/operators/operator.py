"""An operator of a file, as the functions that translate it see it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from acl_jax.core.activation import Activation
from acl_jax.core.errors import UnsupportedError, ValidationError, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kinds import OPS
from acl_jax.ops.layer import EIGHT_BIT_TYPES
from acl_jax.tflite.records import OperatorRecord
from acl_jax.tflite.schema import enum_names
from acl_jax.tflite.tensors import Tensors

FUSED_ACTIVATIONS = {
    "NONE": None,
    "RELU": Activation("relu"),
    "RELU6": Activation("relu6"),
    "RELU_N1_TO_1": Activation("lu_bounded_relu", a=1, b=-1),
    # LiteRT applies a fused activation as a clamp, so these two do nothing.
    "TANH": None,
    "SIGN_BIT": None,
}


class Translation(NamedTuple):
    """A node's inputs and options."""

    inputs: Sequence[int | None]
    options: Mapping[str, object]
    kind: str | None = None  # If it is not the entry's.


@dataclass(frozen=True)
class Entry:
    """How an operator of the format corresponds to a kind of node. Without `translate`, they do so one to one."""

    kind: str
    types: tuple[str, ...]  # That LiteRT has for the input at `typed_input`.
    translate: Callable[["Operator"], Translation] | None = None
    fields: Mapping[str, str] = field(default_factory=dict)  # Options, with their names in the operator's table.
    inputs: tuple[str, ...] = ()  # Options that the operator takes as inputs, after its operands.
    typed_input: int = 0


@dataclass(frozen=True)
class Operator:
    """Inputs are named by their position in the operator's list."""

    record: OperatorRecord
    entry: Entry
    tensors: Tensors
    asked: set[int] = field(default_factory=set)  # The positions that the translation has looked for.

    def node(self, **options: object) -> Translation:
        """A node whose operands are the first inputs, with the entry's options and these."""
        op = OPS[self.entry.kind]
        count = len(self.record.inputs) if op.is_variadic else len(op.operands)
        options |= {name: self.value(position) for position, name in enumerate(self.entry.inputs, count)}
        for name, stored_as in self.entry.fields.items():
            options[name] = self.flag(stored_as) if op.options[name].annotation is bool else self.option(stored_as)
        return Translation([self.input(position) for position in range(count)], options)

    def layer(self, *, x: int = 0, bias: int = 2, **options: object) -> Translation:
        """A node that reads x, the weights at position 1, and the bias if there is one."""
        inputs, w = [self.input(x), self.weights_for(x)], self.info(1)
        # LiteRT's int8 kernels take the weights' zero point to be 0, except the fully connected one with one scale.
        has_offset = self.info(x).dtype.kind == "i" and w.dtype == np.int8 and w.quant and w.quant.zero_points.any()
        if has_offset and w.quant and (self.entry.kind != "fully_connected" or w.quant.axis is not None):
            inputs[1] = self.tensors.symmetric(self._known(1))
        if self.has(bias):
            inputs.append(self.tensors.flattened(self.input(bias)))
        return Translation(inputs, options)

    def weights_for(self, x: int) -> int:
        """Input 1. Beside floats, LiteRT reads it as signed bytes about zero; old converters labelled those uint8."""
        w = self.info(1)
        is_dynamic = self.info(x).dtype == np.float32 and w.dtype in EIGHT_BIT_TYPES
        if is_dynamic and w.quant and (w.dtype == np.uint8 or w.quant.zero_points.any()):
            return self.tensors.symmetric(self._known(1))
        return self.input(1)

    def has(self, position: int) -> bool:
        self.asked.add(position)
        return position < len(self.record.inputs) and self.record.inputs[position] != -1

    def input(self, position: int) -> int:
        require(self.has(position), f"input {position} is missing")
        return self.record.inputs[position]

    def info(self, position: int) -> TensorInfo:
        return self.tensors.infos[self.input(position)]

    def constant(self, position: int) -> np.ndarray | None:
        """An input's value, if the file holds it."""
        return self.tensors.constants.get(self.input(position))

    def new_constant(self, value: np.ndarray) -> int:
        return self.tensors.add(TensorInfo(value.shape, value.dtype, name=self.record.code.lower()), value)

    def value(self, position: int) -> Any:
        """An input that decides a shape, as Python numbers."""
        return self.tensors.setting(self._known(position)).tolist()

    def scalar(self, position: int) -> Any:
        value = self.tensors.setting(self._known(position))
        require(value.size == 1, f"input {position} must hold one value, got shape {value.shape}")
        return value.item()

    def vector(self, position: int, length: int | None = None) -> list[int]:
        value = self.tensors.setting(self._known(position))
        require(value.dtype.kind == "i", f"input {position} must hold indices, got {value.dtype}")
        require(length in (None, value.size), f"input {position} must hold {length} values, got {value.size}")
        return value.ravel().tolist()

    def _known(self, position: int) -> int:
        if not self.tensors.is_known(self.input(position)):
            raise UnsupportedError(f"{self.record.code} with an input {position} that depends on the model's inputs")
        return self.input(position)

    def require_no_more_inputs(self) -> None:
        count, inputs = max(self.asked, default=-1) + 1, self.record.inputs
        require(set(inputs[count:]) <= {-1}, f"it takes {count} inputs, not {len(inputs)}")

    def require_outputs(self, count: int) -> None:
        require(len(self.record.outputs) == count, f"it gives {count} outputs, not {len(self.record.outputs)}")

    @property
    def output_info(self) -> TensorInfo:
        return self.tensors.infos[self.record.outputs[0]]

    @property
    def output_type(self) -> np.dtype:
        return self.output_info.dtype

    def option(self, name: str, default: Any = 0) -> Any:
        return self.record.options.get(name, default)

    def flag(self, name: str) -> bool:
        return bool(self.option(name))

    def pair(self, height: str, width: str, default: int = 0) -> tuple[int, int]:
        return self.option(height, default), self.option(width, default)

    def choice(self, name: str, enum: str) -> str:
        """An option that is one of the schema's enums, by name."""
        names = enum_names(enum)
        if self.option(name) not in names:
            raise ValidationError(f"{name} must be one of {', '.join(names.values())}, got {self.option(name)}")
        return names[self.option(name)]

    @property
    def activation_name(self) -> str:
        return self.choice("fused_activation_function", "ActivationFunctionType")

    @property
    def activation(self) -> Activation | None:
        return FUSED_ACTIVATIONS[self.activation_name]
