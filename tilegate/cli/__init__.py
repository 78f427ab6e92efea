"""The `tilegate` command. A command imports what it needs when it runs, so that `--help` and `submit` start fast."""

import io
import sys
import traceback
from typing import NoReturn

import click

from tilegate.cli import (
    agent,
    check,
    codegen,
    fuzz,
    gate,
    history,
    jobs,
    listings,
    operator,
    opt,
    reduce,
    service,
    submit,
    trace,
)
from tilegate.errors import Rejected


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tilegate")
def tilegate() -> None:
    """An NPU compiler that checks every one of its passes.

    Exit status: 0 passed, 1 failed, 2 rejected or wrongly called, 3 no answer.
    """


for command in (
    check.check,
    trace.trace,
    reduce.reduce,
    fuzz.fuzz,
    opt.opt,
    codegen.codegen,
    submit.submit,
    jobs.job,
    history.history,
    gate.gate,
    gate.waiver,
    *operator.COMMANDS,
    agent.agent,
    *service.COMMANDS,
    *listings.COMMANDS,
):
    tilegate.add_command(command)


def main() -> NoReturn:
    """Run the command line, and exit.

    Status 1 means that a check found a fault, so nothing else may end with it, as click and Python would.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(tilegate.main(prog_name="tilegate", standalone_mode=False))
    except click.ClickException as problem:
        problem.show()
        sys.exit(2)
    except Rejected as problem:
        from tilegate.report.text import printable

        click.echo(f"Error: {printable(str(problem))}", err=True)
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except Exception:
        traceback.print_exc()
        sys.exit(3)
