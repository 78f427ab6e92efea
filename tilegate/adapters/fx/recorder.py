"""Records a graph after each pass. This runs beside the compiler, and needs only torch."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from tilegate.adapters.fx.programs import NodeFailed, Program, repeatably, target_name
from tilegate.adapters.fx.resizing import at_other_sizes
from tilegate.adapters.fx.tensors import are_equal, pack
from tilegate.adapters.fx.text import source_line, to_text
from tilegate.adapters.fx.tracing import Json, Tensors, Tracer, replay, stored
from tilegate.adapters.recordings.journal import OBJECTS, Journal, brief
from tilegate.adapters.recordings.wire import Unsupported

R = TypeVar("R")


class Recorder:
    """Writes a graph, and then what each pass makes of it, into a folder for `tilegate.trace`.

    `graph_module` is a `torch.fx.GraphModule` or an `ExportedProgram`. `example_inputs` are its arguments, as a tuple.
    Raises `ValueError` if it does not run on them, or if they cannot be recorded.
    """

    def __init__(self, folder: str | os.PathLike[str], graph_module: Any, example_inputs: Any) -> None:
        self._exported: Any = None
        program = self._program(graph_module)
        self._arguments = program.arguments(_as_tuple(example_inputs))
        example = _copies(self._arguments.tensors)
        _require_storable(example)
        if failure := self._failure(program, example):
            raise ValueError(f"The graph does not run on the example inputs: at {failure.node}, {failure}")
        resized = (each for each in at_other_sizes(program, example) if not self._failure(program, each))
        self._input_sets = [example, *filter(None, [next(resized, None)])]
        self._journal = Journal(folder, "fx", str(torch.__version__))
        self._proven: set[str] = set()  # the traces that have been seen to hold for other inputs
        self._latest = self._snapshot(program)

    def observe(self, name: str, graph_module: Any) -> None:
        """Record what the pass `name` has left. Call it after each pass, which may have worked in place."""
        program = self._program(graph_module)
        self._journal.enter(name, self._latest)  # first, since what it left may crash this process as it runs
        self._leave(program)

    def run(self, name: str, a_pass: Callable[[Any], R], graph_module: Any) -> R:
        """Run a pass on a graph, record what it leaves, and return what it returns. Its crash is recorded too."""
        self._journal.enter(name, self._latest)
        try:
            result = a_pass(graph_module)
            self._leave(self._program(_graph_in(result, graph_module)))
        except Exception as error:
            self._journal.raised(error)
            raise
        return result

    def _leave(self, program: Program) -> None:
        self._latest = self._snapshot(program)
        self._journal.leave(self._latest)

    def _program(self, given: Any) -> Program:
        """Pair a bare graph module with the last exported program, which holds any weights that it has lifted."""
        if isinstance(given, torch.export.ExportedProgram):
            self._exported = given
            return Program(given.graph_module, given)
        if not isinstance(given, torch.fx.GraphModule):
            raise TypeError(f"A recorder takes a GraphModule or an ExportedProgram, not a {type(given).__name__}.")
        is_lifted = self._exported is not None and not hasattr(given.graph._codegen, "pytree_info")
        return Program(given, self._exported if is_lifted else None)

    def _snapshot(self, program: Program) -> str:
        graph = program.module.graph
        nodes = [{"name": node.name, "kind": target_name(node), "source": source_line(node)} for node in graph.nodes]
        complaint = _complaint(graph)
        document = {
            "text": to_text(program.module, program.constants()),
            "nodes": nodes,
            "arity": len(program.placeholders),
            "complaint": complaint,
            "runs": [] if complaint else [self._recorded_run(program, inputs) for inputs in self._input_sets],
        }
        return self._journal.store_json(document)

    def _recorded_run(self, program: Program, inputs: Tensors) -> Json:
        """Run a graph, and keep its trace or, if no trace can stand for it, only what it gave."""
        run: Json = {"inputs": {name: stored(each, self._journal.store) for name, each in inputs.items()}}
        try:
            outputs = program.run(self._arguments, _copies(inputs))
            run["outputs"] = {name: stored(each, self._journal.store) for name, each in outputs.items()}
        except NodeFailed as failure:
            return run | {"failure": {"node": failure.node, "error": str(failure)}}
        except Unsupported as reason:
            return run | {"why_not_run": str(reason)}
        try:
            return run | {"trace": self._trace(program, inputs)}
        except (NodeFailed, Unsupported) as reason:
            return run | {"why_not_traced": str(reason)}

    def _trace(self, program: Program, inputs: Tensors) -> Json:
        tracer = Tracer(given := _copies(inputs), self._journal.store)
        program.run(self._arguments, given, tracer)
        trace = tracer.trace
        if (key := json.dumps(trace)) not in self._proven:
            self._require_general(program, trace, {name: _unlike(each) for name, each in inputs.items()})
            self._proven.add(key)
        return trace

    def _require_general(self, program: Program, trace: Json, others: Tensors) -> None:
        """Hold a trace to its graph on other inputs. Values that went through numpy would be constants in it."""
        try:
            want = program.run(self._arguments, _copies(others))
        except NodeFailed:
            return  # the graph does not take these
        with repeatably():
            got = replay(trace, _copies(others), lambda name: (self._journal.folder / OBJECTS / name).read_bytes())
        if any(name in got and not are_equal(got[name], value) for name, value in want.items()):
            raise Unsupported("it computes outside torch's ops")

    def _failure(self, program: Program, inputs: Tensors) -> NodeFailed | None:
        try:
            program.run(self._arguments, _copies(inputs))
        except NodeFailed as failure:
            return failure
        except Unsupported:
            pass  # the report will say so
        return None


def _as_tuple(example: Any) -> tuple[Any, ...]:
    if isinstance(example, Mapping):
        return tuple(example.values())
    return tuple(example) if isinstance(example, list | tuple) else (example,)


def _require_storable(example: Tensors) -> None:
    for name, tensor in example.items():
        try:
            pack(tensor)
        except Unsupported as reason:
            raise ValueError(f"The example input {name} cannot be recorded: {reason}.") from None


def _graph_in(result: Any, given: Any) -> Any:
    """Find the graph in what a pass returned. One that returns none has worked in place."""
    candidates = (result, getattr(result, "exported_program", None), getattr(result, "graph_module", None))
    kinds = torch.export.ExportedProgram | torch.fx.GraphModule
    return next((each for each in candidates if isinstance(each, kinds)), given)


def _complaint(graph: torch.fx.Graph) -> str | None:
    """Return what fx's own check has against a graph."""
    try:
        graph.lint()
    except Exception as problem:  # it raises several kinds
        return brief(problem)
    return None if graph.find_nodes(op="output") else "It has no output node."


def _copies(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _unlike(tensor: torch.Tensor) -> torch.Tensor:
    """Make another tensor of the same kind: floats are scaled, and indices only change places."""
    rolled = tensor.flatten().roll(1).reshape(tensor.shape)
    return torch.empty_like(tensor).copy_(rolled * 0.75 + 0.125 if tensor.is_floating_point() else rolled)
