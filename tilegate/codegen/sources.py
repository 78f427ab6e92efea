"""The folder that `tilegate codegen` writes."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

from tilegate.codegen.entry import EntryWriter, size_names
from tilegate.codegen.kernels import KernelWriter, purpose
from tilegate.codegen.lines import Lines
from tilegate.codegen.syntax import comment
from tilegate.codegen.tensors import packed, write_tensors
from tilegate.errors import Rejected
from tilegate.ir import Constant, Module
from tilegate.ir.dtypes import DTYPES
from tilegate.ops.attributes import Const, host_reason
from tilegate.ops.layout import dense_bytes
from tilegate.simulator import bind
from tilegate.simulator.functional.memory import scratch_bytes
from tilegate.targets import Target

_NOTICE = "/* Written by tilegate. The intrinsics are in tg.h, and the graph's own names in manifest.json. */"


def write_sources(module: Module, target: Target, folder: str | PathLike[str]) -> None:
    """Write a machine program's C, weights, runtime and Makefile. Raises `Rejected`, before writing, if it has none."""
    _require_machine_program(module)
    kernels = {kernel.name: f"kernel{number}_{purpose(kernel)}" for number, kernel in enumerate(module.kernels)}
    weights, size = _lay_out(module, target)
    texts = {
        "program.h": _header(target, kernels),
        "kernels.c": _kernels(module, target, kernels),
        "program.c": _program(module, target, kernels, weights, size),
        "manifest.json": json.dumps(_manifest(module, target, kernels), indent=2) + "\n",
    }
    texts |= {file.name: file.read_text() for file in (files(__package__) / "runtime").iterdir() if file.is_file()}
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="ascii")
    with (folder / "weights.bin").open("wb") as file:
        for constant, offset in weights.items():
            file.seek(offset)
            file.write(packed(constant.array))
        file.truncate(size)


def write_inputs(module: Module, input_sets: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Write the file that the program takes its input sets from. Raises `Rejected` for a set that it cannot serve."""
    for inputs in input_sets:
        bind(module, inputs)
    write_tensors(path, (inputs[param.name] for inputs in input_sets for param in module.main.body.params))


def _require_machine_program(module: Module) -> None:
    if not module.has("synchronized"):
        raise Rejected("Only a machine program can be written as C, and this module has not been through insert-sync.")
    for op in module.main.ops:
        if reason := host_reason(op):
            nodes = ", ".join(map(str, op.origin)) or module.main.label(op)
            raise Rejected(f"{nodes} runs on the host ({reason.rstrip('.')}), so the graph has no C form.")
    for name, type_ in module.main.types.items():
        if type_.dtype not in DTYPES:
            raise Rejected(f"{name} is of type {type_.dtype}, which only the host holds, so the graph has no C form.")


def _lay_out(module: Module, target: Target) -> tuple[dict[Constant, int], int]:
    """Find each distinct weight's place in `weights.bin`, and the size of that file."""
    offsets: dict[Constant, int] = {}
    end = 0
    for constant in dict.fromkeys(Const(op).value for op in module.main.ops if op.kind == "const"):
        offsets[constant] = end + -end % target.tiers[target.off_chip].alignment
        end = offsets[constant] + dense_bytes(constant.dtype, constant.array.shape)
    return offsets, end


def _header(target: Target, kernels: Mapping[str, str]) -> str:
    out = Lines(_NOTICE, "#ifndef PROGRAM_H", "#define PROGRAM_H", "", '#include "shorthand.h"', "")
    out.add(comment(f"The target {target.name}."))
    out.add(f"enum {{ {', '.join(f'TIER_{tier}' for tier in target.tiers)} }};")
    out.add(f"enum {{ {', '.join(f'PIPE_{pipe}' for pipe in target.pipes)} }};")
    for tier, base in target.bases.items() if target.shared_on_chip else ():
        out.add(f"#define ARENA_BASE_{tier} {base}")
    out.lines += ["", *(f"tg_kernel {name};" for name in kernels.values()), "", "#endif"]
    return str(out)


def _kernels(module: Module, target: Target, kernels: Mapping[str, str]) -> str:
    out, sizes = _source_file(), size_names(module)
    for kernel in module.kernels:
        KernelWriter(kernel, target, sizes, out).write(kernels[kernel.name])
    return str(out)


def _program(
    module: Module, target: Target, kernels: Mapping[str, str], weights: Mapping[Constant, int], weight_bytes: int
) -> str:
    out = _source_file()
    entry = EntryWriter(module, kernels, weights, out)
    entry.write_plan(target.bases[target.off_chip] + target.tiers[target.off_chip].capacity - weight_bytes)
    entry.write_run()
    out.add("/* One core's tiers. Its share of the off-chip one is scratch, for tiles that have no direct path. */")
    with out.block("static const tg_tier tiers[] =", end=";\n"):
        for name, tier in target.tiers.items():
            scratch = scratch_bytes(module, target) if name == target.off_chip else 0
            capacity = scratch if target.is_shared(name) else tier.capacity
            out.add(f"[TIER_{name}] = {{.bytes = {capacity}, .row_alignment = {target.row_alignment(name)}}},")
    body = module.main.body
    fields = {"cores": target.cores, "pipes": len(target.pipes), "flag_ids": target.flag_ids}
    fields |= {"tier_count": len(target.tiers), "weight_bytes": weight_bytes}
    fields |= {"input_count": len(body.params), "output_count": len(body.yields)}
    with out.block("const tg_program program =", end=";"):
        for name, value in {**fields, "tiers": "tiers", "plan": "plan", "run": "run"}.items():
            out.add(f".{name} = {value},")
    return str(out)


def _source_file() -> Lines:
    return Lines(_NOTICE, '#include "program.h"', "")


def _manifest(module: Module, target: Target, kernels: Mapping[str, str]) -> dict[str, Any]:
    main, sizes = module.main, size_names(module)

    def port(name: str, value: str) -> dict[str, Any]:
        shape = [size if isinstance(size, int) else str(size) for size in main.types[value].shape]
        return {"name": name, "dtype": main.types[value].dtype, "shape": shape}

    return {
        "target": target.name,
        "inputs": [port(param.name, param.name) for param in main.body.params],
        "outputs": list(map(port, module.output_names, main.body.yields)),
        "dims": {sizes[dim.name]: dim.label for dim in module.dims},
        "specialised_on": list(module.pinned),
        "kernels": {function: name for name, function in kernels.items()},
    }
