"""Compiles a forward and backward pass in parts, so that each part's gradients travel while the next one computes.

XLA gives all its outputs at once. So the pass is traced, its graph is cut wherever enough gradients are ready, and each
part becomes a compiled function of its own.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.runs.timing import BUCKET_BYTES
from trainshed.training.devices import stock_operations
from trainshed.training.interfaces import Tensor

# XLA fuses nothing across a cut, and keeps all that crosses one in memory.
_MOST_PARTS = 8

Function = Callable[..., Any]


class _Trace:
    """The graph of a pass, whose first result is its list of gradients."""

    def __init__(self, function: Function, arguments: Any) -> None:
        def flat(*tensors: Tensor) -> None:
            self.results = function(*tf.nest.pack_sequence_as(arguments, tensors))

        given = tf.nest.flatten(arguments)
        # Never run whole. But TensorFlow builds a loop's gradient otherwise when it traces for XLA.
        traced = tf.function(stock_operations()(flat), autograph=False, jit_compile=True)
        self._concrete = traced.get_concrete_function(*given)
        graph = self._concrete.graph
        # Each part takes the inputs and repeats the constants that it needs.
        self.operations = [each for each in graph.get_operations() if each.type not in ("Placeholder", "Const")]
        self.places = {each.name: place for place, each in enumerate(self.operations)}
        self._definition = graph.as_graph_def(add_shapes=True)
        self._nodes = {node.name: node for node in self._definition.node}

    def inputs(self, arguments: Any) -> dict[str, Tensor]:
        """Returns the arguments and the variables' handles, by their names in the graph."""
        outside = [*tf.nest.flatten(arguments), *self._concrete.captured_inputs]
        return {inner.name: outer for inner, outer in zip(self._concrete.graph.inputs, outside, strict=True)}

    def _can_cut(self) -> Any:
        """Returns for each place whether a part may start there: only plain tensors of a fixed shape may cross."""
        allowed = np.ones(len(self.operations), bool)
        for place, operation in enumerate(self.operations):
            for tensor in operation.inputs:
                made = self.places.get(tensor.op.name, place)
                is_plain = tensor.dtype not in (tf.variant, tf.resource) and tensor.shape.is_fully_defined()
                # The gradient of a loop gives it inputs that were made after it.
                if made > place or not is_plain:
                    allowed[min(made, place) + 1 : max(made, place) + 1] = False
        return allowed

    def cuts(self) -> list[int]:
        dense = [each for each in self.results[0] if isinstance(each, tf.Tensor) and each.op.name in self.places]
        ready = sorted((self.places[it.op.name], (it.shape.num_elements() or 0) * it.dtype.size) for it in dense)
        enough = max(BUCKET_BYTES, sum(size for _, size in ready) / _MOST_PARTS)
        allowed, cuts, gathered = np.flatnonzero(self._can_cut()), list[int](), 0
        for (place, size), (following, _) in pairwise(ready):
            gathered += size
            between = allowed[(allowed > place) & (allowed <= following)]
            if gathered >= enough and len(between):
                cuts.append(int(between[0]))
                gathered = 0
        return cuts

    def part(self, operations: Sequence[Any], outputs: list[str]) -> tuple[Function, list[str]]:
        """Returns some operations as a function, and the names of the tensors that it takes."""
        definition = tf.compat.v1.GraphDef(library=self._definition.library, versions=self._definition.versions)
        used = {tensor.name: tensor for each in operations for tensor in each.inputs}
        own = {each.name: each for each in operations}
        own |= {tensor.op.name: tensor.op for tensor in used.values() if tensor.op.type == "Const"}
        taken = {name: f"taken_{n}" for n, (name, tensor) in enumerate(used.items()) if tensor.op.name not in own}
        for name, stand_in in taken.items():
            definition.node.add(name=stand_in, op="Placeholder").attr["dtype"].type = used[name].dtype.as_datatype_enum
        for operation in own.values():
            (node := definition.node.add()).CopyFrom(self._nodes[operation.name])
            node.input[:] = [taken.get(tensor.name, tensor.name) for tensor in operation.inputs]
            node.input.extend(f"^{each.name}" for each in operation.control_inputs if each.name in own)
            node.attr.pop("_class", None)

        def run(*tensors: Tensor) -> Any:
            given = dict(zip(taken.values(), tensors, strict=True))
            return tf.graph_util.import_graph_def(definition, given, outputs)

        return run, list(taken)


class InParts:
    """Does what `function` does with arguments of these shapes. `compile_part` compiles each part."""

    def __init__(self, function: Function, arguments: Any, compile_part: Callable[[Function], Any]) -> None:
        self._trace = trace = _Trace(function, arguments)
        self._results = [each for each in tf.nest.flatten(trace.results, expand_composites=True) if each is not None]
        self._parts = []
        for start, end in pairwise([0, *trace.cuts(), len(trace.operations)]):
            later = [*self._results, *(tensor for each in trace.operations[end:] for tensor in each.inputs)]
            outputs = sorted({each.name for each in later if start <= trace.places.get(each.op.name, -1) < end})
            part, taken = trace.part(trace.operations[start:end], outputs)
            self._parts.append((compile_part(part), taken, outputs))
        self._concrete: dict[int, Any] = {}

    @property
    def count(self) -> int:
        return len(self._parts)

    def __call__(self, *arguments: Any) -> Any:
        known, earlier = self._trace.inputs(arguments), list[Tensor]()
        known |= {it.name: tf.constant(tf.get_static_value(it)) for it in self._results if it.op.type == "Const"}
        for number, (part, taken, outputs) in enumerate(self._parts):
            given = [known[name] for name in taken]
            # A strategy would have it traced, and so compiled, again.
            if number not in self._concrete:
                self._concrete[number] = part.get_concrete_function(*given)
            with tf.control_dependencies(earlier):
                earlier = self._concrete[number](*given)
            known |= dict(zip(outputs, earlier, strict=True))
        return tf.nest.map_structure(
            lambda each: None if each is None else known[each.name], self._trace.results, expand_composites=True
        )
