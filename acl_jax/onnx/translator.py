"""Running through the nodes of an ONNX graph, or of a function, and handing each to its operator's translation."""

import inspect
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from acl_jax.core.errors import ModelError, UnsupportedError, ValidationError, require
from acl_jax.onnx.network import Network, Value
from acl_jax.onnx.operators import EXPANDED, OPERATORS
from acl_jax.onnx.operators.operator import Operator, Result
from acl_jax.onnx.reader import all_nodes, domain_of, initializers, opsets, subgraphs, text, to_array

_DEEPEST_NESTING = 40  # Of functions and subgraphs.
_OLDEST_OPSET = 7  # Before it, broadcasting had other rules.
_MISSING: Any = object()  # What an unsupported node gives.
# What NumPy and Python raise where a node's attributes contradict each other or its operands.
_CONTRADICTIONS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)


@dataclass(frozen=True)
class _Scope:
    values: MutableMapping[str, Result]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # Of the function's caller.
    prefix: str = ""
    depth: int = 0


class Translator:
    """`unsupported` counts what cannot be run. The nodes that depend on such a thing are passed over."""

    def __init__(self, net: Network, model: ModelProto) -> None:
        self._net, self._opsets = net, opsets(model)
        self._functions = {(domain_of(each), each.name, each.overload): each for each in model.functions}
        nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
        self._unknown = Counter(f"operator {_title(node)}" for node in nodes if not self._is_known(node))
        self.unsupported: Counter[str] = Counter()

    def main(self, graph: GraphProto, inputs: Mapping[str, Value], weights: Mapping[str, np.ndarray]) -> list[Result]:
        scope = _Scope({**self._constants(weights), **inputs}, self._opsets)
        try:
            return self._run(graph.node, [output.name for output in graph.output], scope)
        finally:
            if self.unsupported:  # Also name those that were not reached.
                self.unsupported |= self._unknown

    def _constants(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Result]:
        constants = {name: self._net.constant(array) for name, array in arrays.items()}
        for name, constant in constants.items():
            self._net.rename(constant, text(name))
        return dict(constants)

    def _is_known(self, node: NodeProto) -> bool:
        is_function = (domain_of(node), node.op_type, node.overload) in self._functions
        return is_function or _title(node) in OPERATORS or _title(node) in EXPANDED

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Result]:
        require(scope.depth <= _DEEPEST_NESTING, f"functions and subgraphs nest more than {_DEEPEST_NESTING} deep")
        for position, node in _running_order(nodes, outputs, scope.values):
            name = scope.prefix + (text(node.name) or f"{text(node.op_type)}_{position}")
            results = self._results(node, name, scope)
            scope.values.update(
                (output, result) for output, result in zip(node.output, results, strict=False) if output
            )
        return [scope.values[name] for name in outputs]

    def _results(self, node: NodeProto, name: str, scope: _Scope) -> Sequence[Result]:
        net, missing = self._net, [_MISSING] * len(node.output)
        if not self._is_known(node):
            self.unsupported[f"operator {_title(node)}"] += 1
            return missing
        if any(scope.values.get(each) is _MISSING for each in _needs(node)):
            return missing
        operands = [scope.values[each] if each else None for each in node.input]
        outer, net.scope, first_new = net.scope, name, len(net.tensors)
        try:
            net.count_step()
            with np.errstate(all="ignore"):
                results = self._translate(node, operands, replace(scope, prefix=f"{name}/", depth=scope.depth + 1))
            require(
                not any(node.output[len(results) :]), f"it has {len(node.output)} outputs, but gives {len(results)}"
            )
        except UnsupportedError as error:
            if str(error):
                self.unsupported[f"operator {_title(node)} {error}"] += 1
            return missing
        except ModelError:
            raise
        except _CONTRADICTIONS as error:
            if oddity := _oddity(operands):
                self.unsupported[f"operator {_title(node)} on {oddity} ({error})"] += 1
                return missing
            cause = error if isinstance(error, ValidationError) else f"its attributes and inputs do not fit ({error})"
            raise ModelError(f"node {name!r} ({_title(node)}): {cause}") from None
        finally:
            net.scope = outer
        for output, result in zip(node.output, results, strict=False):
            if output and isinstance(result, Value):
                self._name(result, scope.prefix + text(output), name, first_new)
        return results

    def _name(self, result: Value, tensor_name: str, node_name: str, first_new: int) -> None:
        """The transposes and reshapes that end a translation will vanish, so what they read is named too."""
        net = self._net
        while result.index >= first_new:
            net.rename(result, tensor_name)
            node = net.producers.get(result.index)
            if node is None or node.kind not in ("transpose", "reshape") or (node.inputs[0] or 0) < first_new:
                if node and not net.is_renamed(node):
                    net.rename_producer(result, node_name)
                return
            result = net.values[node.inputs[0] or 0]

    def _translate(self, node: NodeProto, operands: list[Result], scope: _Scope) -> Sequence[Result]:
        given = {
            each.name: scope.attributes.get(each.ref_attr_name) if each.ref_attr_name else each
            for each in node.attribute
        }
        attributes = {name: each for name, each in given.items() if each is not None}
        domain = domain_of(node)
        if function := self._functions.get((domain, node.op_type, node.overload)):
            defaults = {each.name: each for each in function.attribute_proto}
            return self._call(function, operands, node.output, replace(scope, attributes=defaults | attributes))
        require(domain in scope.opsets, f"the model does not import the opset {domain or 'ai.onnx'!r}")
        version = scope.opsets[domain]
        if not domain:
            schema = _checked_schema(node, version, attributes)
            defaults = {key: each.default_value for key, each in schema.attributes.items() if each.default_value.type}
            attributes = defaults | attributes
            if node.op_type in EXPANDED:
                body = _standard_body(schema, version, node, attributes, operands)
                return self._call(body, operands, node.output, replace(scope, attributes=attributes))
        translate = OPERATORS[_title(node)]
        options = {name: self._attribute(each, scope) for name, each in attributes.items()}
        if (names := _parameters(translate)) is not None and (unknown := options.keys() - names):
            raise UnsupportedError(f"with the attribute {min(unknown)!r}")
        results = translate(Operator(self._net, version, tuple(map(bool, node.output))), *operands, **options)
        return results if isinstance(results, tuple) else (results,)

    def _call(
        self, function: FunctionProto, operands: Sequence[Result], wanted: Sequence[str], scope: _Scope
    ) -> list[Result]:
        values: dict[str, Result] = dict.fromkeys(["", *function.input])
        values.update(zip(function.input, operands, strict=False))
        inner = replace(scope, values=values, opsets={**scope.opsets, **opsets(function)})
        outputs = [name if is_wanted else "" for name, is_wanted in zip(function.output, wanted, strict=False)]
        return _complete(self._run(function.node, outputs, inner))

    def _subgraph(self, graph: GraphProto, scope: _Scope, *operands: Result) -> list[Result]:
        require(len(graph.input) == len(operands), f"its body takes {len(graph.input)} inputs, not {len(operands)}")
        self._net.count_step()
        own = self._constants(initializers(graph)) | {x.name: y for x, y in zip(graph.input, operands, strict=True)}
        inner = replace(scope, values=ChainMap(own, scope.values))
        return _complete(self._run(graph.node, [output.name for output in graph.output], inner))

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> object:
        match value := helper.get_attribute_value(attribute):
            case bytes():
                return text(value)
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return to_array(value)
            case GraphProto():
                return partial(self._subgraph, value, scope)
            case list():
                return [text(item) if isinstance(item, bytes) else item for item in value]
        return value


def _title(node: NodeProto) -> str:
    return ".".join(filter(None, (domain_of(node), text(node.op_type))))


def _complete(results: list[Result]) -> list[Result]:
    if any(result is _MISSING for result in results):
        raise UnsupportedError  # The cause has been counted.
    return results


@cache
def _parameters(translate: Callable[..., object]) -> set[str] | None:
    """None if it hands its attributes on to another."""
    parameters = inspect.signature(translate).parameters.values()
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        return None
    return {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}


def _needs(node: NodeProto) -> list[str]:
    """The names that a node reads, and that its subgraphs read from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)} | {x for n in graph.node for x in n.output}
        read = [*(name for inner in graph.node for name in _needs(inner)), *(each.name for each in graph.output)]
        names += [name for name in read if name not in own]
    return names


def _running_order(
    nodes: Sequence[NodeProto], outputs: Sequence[str], known: Mapping[str, object]
) -> Iterator[tuple[int, NodeProto]]:
    """The nodes that the outputs need, in the file's order as far as that works: not every tool sorts them."""
    writers = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    if len(writers) != sum(bool(name) for node in nodes for name in node.output):
        twice = Counter(name for node in nodes for name in node.output if name).most_common(1)[0][0]
        raise ModelError(f"several nodes write {twice!r}")
    waits: dict[int, set[int]] = {}
    pending = list(outputs)
    while pending:
        if (name := pending.pop()) not in writers and name not in known:
            raise ModelError(f"nothing gives the tensor {name!r}")
        if name in writers and writers[name] not in waits:
            pending += (needs := _needs(nodes[writers[name]]))
            waits[writers[name]] = {writers[each] for each in needs if each in writers}
    parked, done = defaultdict(list), set[int]()
    ready = sorted(waits, reverse=True)
    while ready:
        position = ready.pop()
        if blockers := waits[position] - done:
            parked[max(blockers)].append(position)
        else:
            yield position, nodes[position]
            done.add(position)
            ready += parked.pop(position, [])[::-1]
    if parked:
        raise ModelError(f"the tensor {nodes[min(parked)].output[0]!r} depends on itself")


def _checked_schema(node: NodeProto, version: int, attributes: Mapping[str, AttributeProto]) -> onnx.defs.OpSchema:
    require(onnx.defs.has(node.op_type, version), f"opset {version} does not have it")
    schema: Any = onnx.defs.get_schema(node.op_type, version)
    if version < _OLDEST_OPSET and onnx.defs.get_schema(node.op_type, _OLDEST_OPSET).since_version > version:
        raise UnsupportedError(f"of opset {version}")
    count, declared = len(node.input), schema.attributes
    require(schema.min_input <= count <= schema.max_input, f"it cannot have {count} inputs")
    for given, formal in zip(node.input, schema.inputs, strict=False):
        require(given or formal.option.name == "Optional", f"it lacks the input {formal.name!r}")
    for name, formal in declared.items():
        require(name in attributes or not formal.required, f"it lacks the attribute {name!r}")
    for name, attribute in attributes.items():
        require(name in declared, f"it has no attribute {name!r} in opset {version}")
        require(
            attribute.type == declared[name].type.value, f"its attribute {name!r} must be {declared[name].type.name}"
        )
    return schema


def _standard_body(
    schema: Any, version: int, node: NodeProto, attributes: Mapping[str, AttributeProto], operands: Sequence[Result]
) -> FunctionProto:
    """The standard defines some operators by others."""
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    if not versions:
        raise UnsupportedError(f"of opset {version}")
    chosen = max((each for each in versions if each <= version), default=min(versions))
    if not schema.has_context_dependent_function:
        return FunctionProto.FromString(schema.get_function_with_opset_version(chosen))
    resolved = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for name, attribute in attributes.items():
        resolved.attribute.append(attribute)
        resolved.attribute[-1].name = name
    types = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        if isinstance(x, Value)
        else onnx.TypeProto()
        for x in operands
    ]
    serialized = resolved.SerializeToString(), [each.SerializeToString() for each in types]
    body = FunctionProto.FromString(schema.get_context_dependent_function_with_opset_version(chosen, *serialized))
    require(body.node, "its attributes and inputs do not fit")
    return body


def _oddity(operands: Sequence[Result]) -> str | None:
    """What ONNX lets an operator have but few kinds take. With it, a refusal does not mean that the file is bad."""
    for value in (operand for operand in operands if isinstance(operand, Value)):
        if value.dtype in (np.uint32, np.uint64):
            return str(value.dtype)
        if not value.size and value.ndim > 1:
            return "an empty tensor"
    return None
