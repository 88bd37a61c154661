"""A graph's state as a file's resource variables: read first, assigned last, and initialised by a second subgraph."""

from dataclasses import replace

import numpy as np

from acl_jax.tflite.export.draft import Draft
from acl_jax.tflite.export.recurrent import held_by_layers
from acl_jax.tflite.export.site import Storage, as_written, permuted
from acl_jax.tflite.records import ModelRecord, OperatorRecord, TensorRecord
from acl_jax.tflite.schema import OPTIONS_TABLES


class Variables:
    def __init__(self, storage: Storage) -> None:
        """Writes the operators that read them."""
        self._storage, graph, draft = storage, storage.graph, storage.draft
        held, variables = (
            held_by_layers(graph),
            zip(graph.state_inputs, graph.state_outputs, graph.initial_state, strict=True),
        )
        self._own = [variable for variable in variables if variable[0] not in held]
        self._names = [graph.tensors[tensor].name or "" for tensor, _, _ in self._own]
        if self._names:
            _emit(draft, "CALL_ONCE", (), (), init_subgraph_index=1)
        self._handles = [_handle(draft, name) for name in self._names]
        for (tensor, _, _), handle in zip(self._own, self._handles, strict=True):
            order = as_written(graph.tensors[tensor].ndim)
            value = storage.put(tensor, order, draft.declare(permuted(graph.tensors[tensor], order)))
            _emit(draft, "READ_VARIABLE", (handle,), (value.index,))

    def assign(self) -> None:
        storage = self._storage
        for (_, tensor, _), handle in zip(self._own, self._handles, strict=True):
            _emit(storage.draft, "ASSIGN_VARIABLE", (handle, storage.get(tensor).index), ())

    def with_initializer(self, record: ModelRecord) -> ModelRecord:
        if not self._names:
            return record
        graph, draft = self._storage.graph, Draft()
        for name, (tensor, _, value) in zip(self._names, self._own, strict=True):
            info = graph.tensors[tensor]
            constant = draft.constant(np.asarray(value, info.dtype), info.quant, f"{name}/initial")
            _emit(draft, "ASSIGN_VARIABLE", (_handle(draft, name), constant.index), ())
        first = draft.record((), ())
        tensors = (replace(each, buffer=each.buffer and each.buffer + len(record.buffers)) for each in first.tensors)
        initializer = replace(first, tensors=tuple(tensors), name="initialize")
        return replace(record, buffers=(*record.buffers, *first.buffers), other_subgraphs=(initializer,))


def _handle(draft: Draft, name: str) -> int:
    draft.tensors.append(TensorRecord(f"{name}/handle", (), "RESOURCE", has_rank=True))
    _emit(draft, "VAR_HANDLE", (), (len(draft.tensors) - 1,), container="", shared_name=name)
    return len(draft.tensors) - 1


def _emit(draft: Draft, code: str, inputs: tuple[int, ...], outputs: tuple[int, ...], **options: object) -> None:
    draft.operators.append(OperatorRecord(code, inputs, outputs, OPTIONS_TABLES.get(code, "NONE"), options))
