"""A TFLite model as a `Source`. The schema's bindings are slow to import, so they wait until there is such a model."""

from collections.abc import Mapping, Sequence

from tilegate.errors import Rejected
from tilegate.frontends.builder import Builder, Example, NotStatic, Tensor
from tilegate.frontends.source import Arrays, Imported
from tilegate.frontends.tflite.signature import signature_of
from tilegate.ir import Dim, Module
from tilegate.ops import IllTyped
from tilegate.simulator import Host


class TfliteSource:
    """A model that has been read, and all of whose ops we have."""

    def __init__(self, content: bytes, name: str, host: Host) -> None:
        from tilegate.frontends.tflite.reading import parse
        from tilegate.frontends.tflite.support import require_built_in_ops, require_known_ops, require_unshared_state

        self.content, self.host = content, host
        self.model = parse(content, name)
        require_built_in_ops(self.model, name)
        require_known_ops(self.model)
        require_unshared_state(self.model)
        self.signature = signature_of(self.model.main)
        self.closed: Sequence[Dim] = ()

    def close(self, dims: Sequence[Dim]) -> None:
        """Fix these open sizes at the values that the file states."""
        self.signature, self.closed = signature_of(self.model.main, {dim.name for dim in dims}), dims

    def to_module(self, input_sets: Sequence[Arrays]) -> Imported:
        from tilegate.frontends.tflite.importer import BadNode, Importer

        examples = [Example(each, self.signature.sizes(each)) for each in input_sets]
        builder, main = Builder(*self.signature.entry(input_sets[0]), examples, self.host), self.model.main
        try:
            values = Importer(self.model, builder).graph(0, list(builder.inputs.values()))
        except BadNode as problem:
            raise Rejected(str(problem)) from problem
        except (IllTyped, NotStatic) as problem:
            raise Rejected(f"The graph cannot be imported: {problem}.") from problem
        outputs = {main.tensors[index].name: values[index] for index in main.outputs}
        for name, value in outputs.items():
            with builder.node(name):  # a constant gets its op only now
                builder.name_of(value)
        module = builder.finish(list(outputs.items()))
        nodes = self.model.nodes()
        kinds = {operator.kind for operator in nodes.values()}
        return Imported(
            module,
            len(nodes),
            self._inner(module, values),
            [*builder.assumptions.notes, *self._notes()],
            has_branches="IF" in kinds,
            has_loops="WHILE" in kinds,
        )

    def _inner(self, module: Module, values: Mapping[int, Tensor]) -> dict[str, str]:
        main = self.model.main
        held = {value.name for op in module.main.body.ops for value in op.results}
        made = (index for operator in main.operators for index in operator.outputs if index in values)
        return {main.tensors[index].name: str(values[index].name) for index in made if values[index].name in held}

    def _notes(self) -> list[str]:
        main = self.model.main
        notes = [
            f"Compiled for {dim.label}={dim.hint}, as the file states. --range allows more." for dim in self.closed
        ]
        if any(info.is_variable for info in main.tensors) or any(each.kind == "VAR_HANDLE" for each in main.operators):
            notes.append("The model keeps state between runs. Each input set was run from the initial state.")
        if unused := len(self.model.graphs) - len(self.model.reachable()):
            notes.append(f"Only the first subgraph and those that it runs were checked, which leaves {unused} out.")
        return notes
