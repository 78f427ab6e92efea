"""Flags that several commands share. They repeat `CheckOptions`, because importing pydantic would slow `--help`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from tilegate.cli.paths import OutputFile

Function = TypeVar("Function", bound=Callable[..., Any])
Flag = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)  # an unreadable input is a `rejected` report, not a usage error
_DTYPE_NAMES = {"fp16": "float16", "f16": "float16", "half": "float16", "bf16": "bfloat16", "uint8": "int8"}


def together(*flags: Flag) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return decorate


def _dims(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    dims = {}
    for value in values:
        name, _equals, size = value.rpartition("=")
        if not (name and size.isdecimal()):
            raise click.BadParameter(f"{value!r} is not NAME=N, as in batch=4.")
        dims[name] = int(size)
    return dims


def _ranges(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    ranges = {}
    for value in values:
        name, _equals, ends = (part.strip() for part in value.rpartition("="))
        if not (name and ends):
            raise click.BadParameter(f"{value!r} is not NAME=LOW..HIGH, as in seq=1..512.")
        ranges[name] = ends
    return ranges


def _precisions(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    precisions = {}
    for value in values:
        name, _equals, dtype = (part.strip() for part in value.rpartition("="))
        if not (name and dtype):
            raise click.BadParameter(f"{value!r} is not PASS=DTYPE, as in my-pass=float16.")
        precisions[name] = _DTYPE_NAMES.get(dtype.lower(), dtype.lower())
    return precisions


def _switch(flag: str, field: str, value: bool, help: str) -> Flag:
    return click.option(flag, field, flag_value=value, default=None, help=help)


target = click.option("--target", default="default", metavar="NAME|FILE", help="A target's name, or a TOML file.")
plugin = click.option("--plugin", "plugins", type=PATH, multiple=True, metavar="FILE.py", help="Load it. Repeatable.")
extending = together(
    plugin, click.option("--pipeline", metavar="NAME|FILE", help="Run these passes: a TOML file, or an installed one.")
)
inputs = click.option(
    "--inputs", type=PATH, multiple=True, metavar="F.npz", help="One input set. Repeatable. Default: generated."
)
expected = click.option(
    "--expected", type=PATH, multiple=True, metavar="F.npz", help="Outputs for the input set in the same position."
)
device = click.option("--device", "devices", multiple=True, metavar="NAME", help="Also run on this device. Repeatable.")
reports = together(
    click.option("--report", "report_path", type=OutputFile(), metavar="F.json", help="Write the report."),
    click.option("--junit", "junit_path", type=OutputFile(), metavar="F.xml", help="Write the report as JUnit XML."),
)
cache = click.option(
    "--cache", envvar="TILEGATE_CACHE", show_envvar=True, metavar="DIR", help="Keep results there, and reuse them."
)
html = click.option("--html", type=OutputFile(), metavar="F.html", help="Write the job's pages as one file.")
reproducer = click.option(
    "--reproducer", type=OutputFile(), metavar="F.zip", help="If it fails, write an archive that fails the same way."
)

# Each flag below sets the field of `CheckOptions` that it is named for.
generating = together(
    click.option("--dim", "dims", multiple=True, callback=_dims, metavar="NAME=N", help="Size a dynamic dimension."),
    click.option(
        "--range",
        "ranges",
        multiple=True,
        callback=_ranges,
        metavar="NAME=LOW..HIGH",
        help="The sizes that a dynamic dimension may take: what is proved, and planned for.",
    ),
    _switch("--no-tune-for-inputs", "tune_for_inputs", False, "Tune for --dim or the range, whatever --inputs hold."),
    click.option("--seed", type=int, help="Seeds generated inputs and the site of an injected fault."),
)
lowering = together(
    click.option("-O", "--opt-level", type=int, metavar="0|1", help="0 leaves out the passes that only add speed."),
    click.option(
        "--optimise",
        "--optimize",
        "optimise",
        type=click.Choice(["speed", "size"], case_sensitive=False),
        help="Plan for the fewest cycles, the default, or for the least on-chip memory.",
    ),
    click.option("--inject", metavar="FAULT@PASS", help="Damage the result of a pass, to see it caught."),
)
compiling = together(generating, lowering)
checking = together(
    _switch("--harsh", "harsh", True, "Add harsh input sets: negatives, ties, NaN, large integers, odd sizes."),
    _switch("--forbid-host", "forbid_host", True, "Fail if any op has to run on the host."),
    click.option("--tolerance", type=float, help="The share by which a float output may differ from its witness."),
    click.option("--pass-tolerance", type=float, help="The share by which a single pass may move a float."),
    click.option(
        "--precision",
        multiple=True,
        callback=_precisions,
        metavar="PASS=DTYPE",
        help="This pass or snapshot may lose precision down to float16, bfloat16 or int8. Repeatable.",
    ),
    click.option("--probes", type=int, metavar="N", help="Add at most N input sets for coverage; 0 adds none."),
    click.option("--numerics", type=click.Choice(["every-pass", "end-to-end"]), help="When values are compared."),
    _switch("--no-check-types", "check_types", False, "Do not check each op against its type rule."),
    _switch("--no-check-before", "check_before", False, "Apply the rules only after each pass, not before it too."),
    click.option("--unchecked", multiple=True, metavar="PASS", help="Run this pass with no checker. Repeatable."),
    _switch("--twice", "twice", True, "Run each pass twice, and fail if the results differ."),
    click.option("--pass-limit", type=int, metavar="N", help="Run only this many passes after import, to bisect."),
)


def chosen_target(target: str) -> str | None:
    """Return `--target`, or None if it was left out. A reproducer or a trace knows its own."""
    return None if click.get_current_context().get_parameter_source("target") is ParameterSource.DEFAULT else target


def check_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Validate the options that were given. Those left out keep the defaults of whoever runs the check."""
    from pydantic import ValidationError

    from tilegate.options import CheckOptions
    from tilegate.util.validation import reason

    given = {field: value for field, value in flags.items() if value not in (None, (), {})}
    try:
        return CheckOptions(**given).model_dump(exclude_unset=True)
    except ValidationError as problem:
        error = problem.errors()[0]
        flag = next(flag for flag in click.get_current_context().command.params if flag.name == error["loc"][0])
        raise click.BadParameter(f"{reason(error)}.", param=flag) from None
