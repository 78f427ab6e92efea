"""Machine programs, from short text or from the compiler, and what the sanitizers and the accounts say of them."""

import re

from tilegate.checks.sanitizers import sanitize
from tilegate.ir import parse_text
from tilegate.passes import STANDARD
from tilegate.pipeline import Context
from tilegate.simulator import Interpreter, bind
from tilegate.simulator.functional.interpreter import Observer
from tilegate.simulator.timing.accounting import account
from tilegate.targets import builtin


def load(name, at, offset=0, size=64, source="x"):
    box = f'offset=({offset},), axes=(0,), steps=(1,), shape=({size},), pipe="MTE2"'
    return f"%{name}: float32[{size}] in UB at({at}) = copy_in(%{source}) [{box}]"


def negate(name, at, source, size=64):
    return f'%{name}: float32[{size}] in UB at({at}) = neg(%{source}) [pipe="V"]'


def store(tile, offset=0, total=64, step=1, pipe="MTE3"):
    box = f'offset=({offset},), axes=(0,), steps=({step},), pipe="{pipe}"'
    return f"%y: float32[{total}] in DDR = copy_out(%{tile}) [{box}]"


def loop(trips, *lines, spread=False):
    sharing = ", parallel=True, spread=True" if spread else ""
    return "\n".join([f'for() [vars=("i",), trips=({trips},), counter="t"{sharing}] {{', *lines, "}"])


def kernel(*lines, name="k", total=64, cores=1):
    """From %x to %y. `set A B 0`, `wait A B 0` and `sync A B 0`, which is both, stand for flags."""
    body = re.sub(r"^sync (.*)", r"set \1\nwait \1", "\n".join(lines), flags=re.M)
    body = re.sub(r"^(set|wait) (\w+) (\w+) (.+)", r'\1() [source="\2", destination="\3", id=\4]', body, flags=re.M)
    return f"kernel @{name}(%x: float32[{total}] in DDR) [cores={cores}] {{\n{body}\nreturn %y\n}}\n"


def call(result, at, operand, callee="k", total=64):
    made = f"%{result}: float32[{total}] in DDR at({at})"
    return f'{made} = call(%{operand}) [callee="{callee}"]  # from "node_{result}"'


def program(kernels, *lines, total=64, result="a", params="", stage="synchronized"):
    """Without `lines`, it calls @k once."""
    body = "\n".join(lines or [call("a", 0, "x", total=total)])
    main = f"func @main(%x: float32[{total}]{params}) {{\n{body}\nreturn %{result}\n}}\n"
    return parse_text(f'module [properties=("{stage}",)]\n{main}{kernels}')


class Ran:
    """One run of a machine program. With no inputs, its entry function must be straight, and no values are made."""

    def __init__(self, module, inputs=None, target="default", graph=None):
        self.module, self.graph = module, graph
        self.context = Context(builtin(target) if isinstance(target, str) else target)
        self.sizes, self.launches = {}, []
        if inputs is None:
            self.launches = [(op, {}) for op in module.main.ops if op.kind in ("call", "barrier")]
        else:
            self.sizes = bind(module, inputs)
            observer = Observer(launch=lambda op, sizes: self.launches.append((op, sizes)))
            Interpreter(module, self.context.target, observer=observer).run(inputs, self.sizes)

    @property
    def findings(self):
        return sanitize(self.module, self.launches, self.context)

    @property
    def rules(self):
        return sorted({finding.rule for finding in self.findings})

    @property
    def account(self):
        return account(self.module, self.launches, self.sizes, self.context, self.graph)


def compiled(graph, inputs, target="default", opt_level=1):
    return Ran(Context(builtin(target), opt_level).run(STANDARD, graph), inputs, target, graph)
