"""The entry function as C: it binds the sizes, lays out the arena, and launches the kernels."""

from collections.abc import Mapping

from tilegate.codegen.kernels import free_sizes
from tilegate.codegen.lines import Lines
from tilegate.codegen.syntax import Identifiers, comment, dtype
from tilegate.errors import Rejected
from tilegate.ir import Constant, Expr, Function, Module, Op, Region, Size, Value
from tilegate.ir.sizes import maximum, minimum, names_in, product
from tilegate.ops.attributes import Const, GraphLoop, Loop, cores_of, graph_loops_in
from tilegate.ops.layout import tensor_bytes
from tilegate.simulator.limits import MAX_LOOP_TRIPS


def size_names(module: Module) -> dict[str, str]:
    """Choose the identifier of each size that the entry function defines. Kernels use the same ones."""
    groups = {
        "dim": [dim.name for dim in module.dims],
        "at": [name for name, _ in module.derived],
        "step": [loop.var for loop in graph_loops_in(module.main)],
    }
    return {name: f"{stem}{number}" for stem, names in groups.items() for number, name in enumerate(names)}


class EntryWriter:
    """Writes the C functions `plan` and `run` of one module."""

    def __init__(self, module: Module, kernels: Mapping[str, str], weights: Mapping[Constant, int], out: Lines) -> None:
        self.module, self.kernels, self.weights, self.out = module, kernels, weights, out
        self.main, self.ids = module.main, Identifiers(size_names(module))

    def write_plan(self, room: int) -> None:
        """`room` is where the arena must end, to leave room for the weights."""
        module, ids, out = self.module, self.ids, self.out
        out.add("/* Checks the inputs, and gives the size of the arena that they need. */")
        with out.function("static tg_size plan", "const tg_tile *inputs"):
            self._bind()
            for index, param in enumerate(self.main.body.params):
                out.call("tg_require_input", "inputs", index, dtype(param.type.dtype), ids.shape(param.type.shape))
            for guard in module.guards:
                relation = "==" if guard.relation == "==" else "<="
                condition = f"{ids.size(guard.left)} {relation} {ids.size(guard.right)}"
                out.add(comment(guard.reason or "The compiler assumed this."))
                out.call("TG_REQUIRE", condition)
            fixed, *others = self._ends()
            out.add(f"tg_size end = {ids.size(fixed)};")
            for end in others:
                out.add(f"end = tg_max(end, {ids.size(end)});")
            if others:
                out.add(comment("Whatever the guards allow, the arena must fit in DDR."))
                out.call("TG_REQUIRE", f"end <= {ids.size(room)}")
            out.add("return end;")

    def write_run(self) -> None:
        body, ids, out = self.main.body, self.ids, self.out
        with out.function("static void run", "tg_host *host", "const tg_tile *inputs", "tg_tile *outputs"):
            self._bind()
            for index, param in enumerate(body.params):
                name = ids.values[param.name] = ids.fresh("x")
                out.add(f"const tg_tile *{name} = &inputs[{index}];  {comment(param.name)}")
            self._region(body)
            out.add()
            for index, (value, name) in enumerate(zip(body.yields, self.module.output_names, strict=True)):
                out.add(f"outputs[{index}] = *{ids.values[value]};  {comment(name)}")

    def _bind(self) -> None:
        axes = [
            (size.text, f"inputs[{index}].shape[{axis}]")
            for index, param in enumerate(self.main.body.params)
            for axis, size in enumerate(param.type.shape)
            if isinstance(size, Expr)
        ]
        for dim in self.module.dims:
            if (place := next((place for name, place in axes if name == dim.name), None)) is None:
                raise Rejected(f"No input has the dimension {dim.label!r}, so nothing gives it a size.")
            self.out.add(f"const tg_size {self.ids.sizes[dim.name]} = {place};  {comment(dim.label)}")
        for name, size in self.module.derived:
            self.out.add(f"const tg_size {self.ids.sizes[name]} = {self.ids.size(size)};")

    def _ends(self) -> list[Size]:
        """List where tensors end. One whose address moves with a loop is a row of a stack, which is counted whole."""
        steps = {loop.var for loop in graph_loops_in(self.main)}
        placed = [each for each in self.main.types.values() if each.address is not None]
        ends = dict.fromkeys(each.start + tensor_bytes(each) for each in placed)
        fixed = maximum(0, *(end for end in ends if isinstance(end, int)))
        return [fixed, *(end for end in ends if isinstance(end, Expr) and not names_in(end) & steps)]

    def _region(self, region: Region) -> None:
        for op in region.ops:
            match op.kind:
                case "const":
                    self._declare(op.result, "WEIGHT", self.weights[Const(op).value])
                case "reshape":
                    source, name = self.ids.values[op.operands[0]], self._name(op.result, "v")
                    self.out.call(f"const tg_tile *{name} = RESHAPE", source, self.ids.shape(op.result.type.shape))
                case "barrier":
                    self.out.call("tg_barrier", "host")
                case "call" if op.callee in self.kernels:
                    self._launch(op, self.module.functions[str(op.callee)])
                case "if":
                    self._branch(op)
                case "loop":
                    self._loop(op)
                case _:
                    raise Rejected(f"The entry function has a `{op.kind}`, which no machine program may have.")

    def _name(self, value: Value, stem: str) -> str:
        name = self.ids.values[value.name] = self.ids.fresh(stem)
        return name

    def _declare(self, value: Value, space: str, address: Size) -> None:
        ids, type_ = self.ids, value.type
        name = self._name(value, "w" if space == "WEIGHT" else "v")
        self.out.call(
            f"const tg_tile *{name} = {space}",
            ids.size(address),
            dtype(type_.dtype),
            ids.shape(type_.shape),
        )

    def _place(self, *values: Value) -> None:
        for value in values:
            self._declare(value, "ARENA", value.type.start)

    def _launch(self, op: Op, kernel: Function) -> None:
        ids, out = self.ids, self.out
        out.add()
        out.add(comment(f"{self.main.label(op)}, from {', '.join(map(str, op.origin)) or 'no node'}"))
        self._place(*op.results)
        tensors = [f"*{ids.values[name]}" for name in (*op.operands, *(value.name for value in op.results))]
        sizes = ", ".join(ids.sizes[name] for name in free_sizes(kernel))
        counts = ids.size(_active_cores(kernel)), len(op.operands), len(op.results)
        arguments = f"TENSORS({', '.join(tensors)})", f"SIZES({sizes})" if sizes else "NULL"
        out.call("tg_launch", "host", self.kernels[kernel.name], *counts, *arguments)

    # Branches and loops move nothing: their results and parameters are whatever lies at their own addresses.

    def _branch(self, op: Op) -> None:
        with self.out.block(f"if (tg_test(host, {self.ids.values[op.operands[0]]}))"):
            self._region(op.regions[0])
        with self.out.block("else"):
            self._region(op.regions[1])
        self._place(*op.results)

    def _loop(self, op: Op) -> None:
        ids, loop = self.ids, GraphLoop(op)
        body, step = loop.body, ids.sizes[loop.var]
        self._place(*body.params)
        tests = []
        if loop.trips is not None:
            tests.append(f"{step} < {ids.size(loop.trips)}")
        if loop.conditional:
            tests.append(f"tg_test(host, {ids.values[body.params[0].name]})")
        with self.out.block(f"for (tg_size {step} = 0; {' && '.join(tests)}; {step}++)"):
            if loop.conditional:
                self.out.add(f'if ({step} == {MAX_LOOP_TRIPS}) tg_fault("a loop has not ended within its limit");')
            self._region(body)
        self._place(*op.results)


def _active_cores(kernel: Function) -> Size:
    """Give the number of cores that a kernel starts, as a size. A core that would get no trip is not started."""
    spread = [product(Loop(op).trips) for op in kernel.body.ops if Loop(op).spread]
    cores = cores_of(kernel)
    return maximum(1, minimum(cores, maximum(*spread))) if spread else cores
