"""Runs a graph module or an exported program as its callers would, and leaves it as it was."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tilegate.adapters.fx import tosa
from tilegate.adapters.fx.tensors import are_equal
from tilegate.adapters.fx.tracing import Tensors, Tracer, tensors_in
from tilegate.adapters.recordings.journal import brief
from tilegate.adapters.recordings.wire import Unsupported

_FUSED_ACTIVATION = "XNN_FUSED_ACTIVATION"  # XNNPACK's passes erase a clamp, and keep its ends under this key
_FOLDED_QUANTISATION = ("input_qparams", "output_qparams")  # as Arm's do with scales, on ops that torch cannot run so


class NodeFailed(Exception):
    def __init__(self, node: str, cause: BaseException) -> None:
        super().__init__(brief(cause))
        self.node = node


@dataclass(frozen=True)
class Arguments:
    """The example's arguments, whose tensors are the inputs. They keep the names of the first graph's placeholders."""

    example: tuple[Any, ...]
    names: Sequence[str]

    @property
    def tensors(self) -> Tensors:
        return dict(zip(self.names, tensors_in(self.example), strict=True))

    def filled(self, inputs: Tensors) -> tuple[Any, ...]:
        leaves, structure = tree_flatten(self.example)
        given = (inputs[name] for name in self.names)
        return tuple(tree_unflatten([next(given) if torch.is_tensor(each) else each for each in leaves], structure))


@dataclass(frozen=True)
class Program:
    """A graph, with the exported program that holds its weights, if they are lifted to placeholders."""

    module: torch.fx.GraphModule
    exported: Any = None

    @property
    def placeholders(self) -> list[torch.fx.Node]:
        """Those that a caller gives."""
        lifted = self._lifted()
        return [node for node in self.module.graph.find_nodes(op="placeholder") if node.name not in lifted]

    def arguments(self, example: tuple[Any, ...]) -> Arguments:
        names = []
        for node, value in zip(self.placeholders, self._by_placeholder(example), strict=False):
            count = len(tensors_in(value))
            names += [node.name] if count == 1 else [f"{node.name}.{k}" for k in range(count)]
        if len(names) != len(tensors_in(example)):
            raise ValueError(f"The graph takes {len(self.placeholders)} inputs, and there are more examples than that.")
        return Arguments(example, names)

    def run(self, arguments: Arguments, inputs: Tensors, tracer: Tracer | None = None) -> Tensors:
        """Return the outputs, and the new value of each input or buffer that it changes. Raises `NodeFailed`.

        The inputs may be changed in place. A tracer is told of the outputs too.
        """
        lifted = self._lifted()
        given = self._by_placeholder(arguments.filled(inputs))
        values = lifted | {node.name: value for node, value in zip(self.placeholders, given, strict=False)}
        state = {**inputs, **dict(self.module.named_buffers()), **self._lifted_buffers()}
        before = {name: tensor.clone() for name, tensor in state.items()}
        try:
            with repeatably(), tracer or nullcontext():
                result = _Interpreter(self.module, values, tracer).run(enable_io_processing=False)
            changed = {name: tensor for name, tensor in state.items() if not are_equal(tensor, before[name])}
            outputs = self._outputs(result) | {_updated(name): each for name, each in changed.items()}
            outputs = dict(sorted(outputs.items(), key=lambda item: "" if item[0].startswith("output") else item[0]))
            if tracer is not None:
                tracer.end(outputs)
            return {name: tensor.detach().clone() for name, tensor in outputs.items()}
        finally:
            for name in state.keys() - inputs.keys():
                if not are_equal(state[name], before[name]):
                    state[name].detach().copy_(before[name])

    def constants(self) -> dict[str, Any]:
        """Return the value of each node that is a weight."""
        read = self.module.graph.find_nodes(op="get_attr")
        held = {node.name: reduce(_attribute, node.target.split("."), self.module) for node in read}
        return {name: value for name, value in (held | self._lifted()).items() if isinstance(value, torch.Tensor)}

    def _by_placeholder(self, arguments: tuple[Any, ...]) -> Sequence[Any]:
        """An exported graph has a placeholder for each leaf of its arguments, and a traced one for each argument."""
        leaves = tree_leaves(arguments)
        is_flat = self.exported is not None or "val" in next((node.meta for node in self.placeholders), {})
        return leaves if is_flat and len(leaves) == len(self.placeholders) else arguments

    def _outputs(self, result: Any) -> Tensors:
        leaves = tree_leaves(result)
        specs = self.exported.graph_signature.output_specs if self.exported else []
        mutations = (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION)
        written = {
            k: spec.target for k, spec in enumerate(specs) if spec.kind in mutations and len(specs) == len(leaves)
        }
        returned = [leaf for k, leaf in enumerate(leaves) if k not in written and leaf is not None]
        try:
            outputs = {f"output{k}": torch.as_tensor(leaf) for k, leaf in enumerate(returned)}
        except (TypeError, ValueError, RuntimeError):
            raise NodeFailed("output", TypeError("it returns what is neither a tensor nor a number")) from None
        return outputs | {_updated(target): leaves[k] for k, target in written.items()}

    def _lifted(self) -> dict[str, Any]:
        return {name: value for name, _, value in self._lifted_inputs()}

    def _lifted_buffers(self) -> Tensors:
        return {spec.target: value for _, spec, value in self._lifted_inputs() if spec.kind is InputKind.BUFFER}

    def _lifted_inputs(self) -> Iterator[tuple[str, Any, Any]]:
        if self.exported is not None:
            held = {**self.exported.constants, **self.exported.state_dict}
            for spec in self.exported.graph_signature.input_specs:
                if spec.kind is not InputKind.USER_INPUT and spec.target in held:
                    yield spec.arg.name, spec, held[spec.target]


def _attribute(owner: object, name: str) -> object:
    return getattr(owner, name, None)


def _updated(name: str) -> str:
    return f"updated {name}"


@contextmanager
def repeatably() -> Iterator[None]:
    """Make random draws repeat, and keep torch from fusing whole layers into ops that cannot be looked into."""
    was_fused, used_mkldnn = torch.backends.mha.get_fastpath_enabled(), torch.backends.mkldnn.enabled
    with _disable_current_modes(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        torch.backends.mha.set_fastpath_enabled(False)
        torch.backends.mkldnn.enabled = False
        try:
            yield
        finally:
            torch.backends.mha.set_fastpath_enabled(was_fused)
            torch.backends.mkldnn.enabled = used_mkldnn


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: torch.fx.GraphModule, given: Mapping[str, Any], tracer: Tracer | None) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._given, self._tracer = given, tracer

    def run_node(self, node: torch.fx.Node) -> Any:
        if any(node.meta.get(key) for key in _FOLDED_QUANTISATION):
            raise Unsupported(f"{node.name} keeps its quantisation in its metadata")
        try:
            value = self._given[node.name] if node.name in self._given else super().run_node(node)
        except Unsupported:
            raise
        except Exception as problem:
            if _lacks_a_kernel(problem):
                raise Unsupported(f"{target_name(node)} has no CPU kernel") from None
            raise NodeFailed(node.name, problem) from problem
        if (ends := node.meta.get(_FUSED_ACTIVATION)) is not None:
            value = value.clamp(float(ends.output_min), float(ends.output_max))
        if self._tracer is not None:
            self._tracer.end_node(node.name, value)
        return value

    def placeholder(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not args:
            raise TypeError(f"nothing is given for the input {target}")
        return args[0]  # its default

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if getattr(target, "__name__", None) == "wrap_with_set_grad_enabled":  # no tracer can look inside it
            return args[1](*args[2:], **kwargs)
        target = tosa.meaning(getattr(target, "__name__", ""), args, kwargs) or target
        return super().call_function(target, args, kwargs)


def _lacks_a_kernel(problem: Exception) -> bool:
    return isinstance(problem, NotImplementedError) and "not implemented for '" not in str(problem)


def target_name(node: torch.fx.Node) -> str:
    """Name what a node calls: a submodule by its class, and anything else by its own name."""
    if node.op == "call_module":
        owner = node.graph.owning_module
        found = dict(owner.named_modules(remove_duplicate=False)).get(node.target) if owner else None
        return type(found).__name__ if found is not None else str(node.target)
    if node.op != "call_function":
        return str(node.target if node.op == "call_method" else node.op)
    return (
        str(node.target) if isinstance(node.target, torch._ops.OpOverload) else getattr(node.target, "__name__", "call")
    )
