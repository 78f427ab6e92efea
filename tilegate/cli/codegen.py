from pathlib import Path
from typing import Any

import click

from tilegate.cli import flags
from tilegate.cli.paths import OutputFolder, writing


@click.command()
@click.argument("graph", type=flags.PATH)
@click.option("-o", "--output", type=OutputFolder(), required=True, metavar="DIR", help="Where to write.")
@flags.together(flags.inputs, flags.target, flags.extending, flags.compiling)
def codegen(
    graph: Path,
    output: Path,
    inputs: tuple[Path, ...],
    target: str,
    plugins: tuple[Path, ...],
    pipeline: str | None,
    **given: Any,
) -> None:
    """Compile GRAPH, unchecked, and write it as C11 with its weights and a Makefile.

    The input sets go with it as inputs.bin, so that `make run` works at once.
    """
    options = flags.check_options(given)

    from tilegate.codegen import write_inputs, write_sources
    from tilegate.driver.checking import compile_unchecked
    from tilegate.driver.config import Config
    from tilegate.driver.request import Request
    from tilegate.report.text import printable

    config = Config.of(target, options, plugins, pipeline)
    module, input_sets = compile_unchecked(Request(config, graph, inputs=inputs), wants_inputs=True)
    with writing(output):
        write_sources(module, config.target, output)
        write_inputs(module, input_sets, output / "inputs.bin")
    for name in module.pinned:
        click.echo(printable(f"Note: the program is right only for the given values of the input {name!r}."), err=True)
    click.echo(f"Wrote {len(module.kernels)} kernels to {output}. To build and run them: make -C {output} run")
