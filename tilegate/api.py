"""The Python interface: `tilegate.check`, `trace` and `compile_graph`."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilegate.driver.answering import answer
from tilegate.driver.caching import CacheLike
from tilegate.driver.checking import compile_unchecked
from tilegate.driver.config import Config, TargetLike
from tilegate.driver.registry import PipelineLike, PluginLike
from tilegate.driver.reproducers.archive import is_reproducer
from tilegate.driver.request import Request
from tilegate.driver.result import Result
from tilegate.frontends.reading import settled
from tilegate.ir import Module
from tilegate.pipeline import Instrument, Pass
from tilegate.report import Progress

if TYPE_CHECKING:
    from tilegate.devices import Driver

__all__ = ["Result", "check", "compile_graph", "trace"]

InputSets = Sequence[Mapping[str, Any] | str | PathLike[str]]


def check(
    graph: Any,
    inputs: InputSets | None = None,
    expected: InputSets | None = None,
    *,
    target: TargetLike | None = None,
    devices: "Sequence[str | PathLike[str] | Driver]" = (),
    plugins: Sequence[PluginLike] = (),
    pipeline: PipelineLike | None = None,
    passes: Pass | None = None,
    instruments: Sequence[Instrument] = (),
    progress: Progress | None = None,
    cache: CacheLike | None = None,
    cores: int = 1,
    **options: Any,
) -> Result:
    """Compile a graph, check every pass, and run the result on the simulated NPU.

    `graph` is a path, bytes, an `onnx.ModelProto`, a `tilegate.ir.Module`, or a reproducer's path. `options` are the
    fields of `tilegate.options.CheckOptions`. Each of `devices` is a name, a TOML file or a driver, and runs the
    program too. `cache` is a folder in which results are kept and reused. With two `cores`, a large check forks this
    process. Whatever goes wrong, the answer is a report and not an exception.
    """

    def request() -> Request:
        config = Config.of(target or "default", options, listed(plugins), pipeline, passes)
        asked = Request(config, settled(graph), (), listed(inputs), listed(expected), devices=listed(devices))
        if not is_reproducer(graph):
            return asked
        from tilegate.driver.reproducers.reopening import reopened  # which imports every format

        return reopened(asked, Path(graph), not target, not (pipeline or passes))

    return answer(request, instruments, progress, cache, cores)


def trace(
    folder: str | PathLike[str],
    inputs: InputSets | None = None,
    expected: InputSets | None = None,
    *,
    target: TargetLike | None = None,
    devices: "Sequence[str | PathLike[str] | Driver]" = (),
    plugins: Sequence[PluginLike] = (),
    instruments: Sequence[Instrument] = (),
    progress: Progress | None = None,
    cache: CacheLike | None = None,
    cores: int = 1,
    **options: Any,
) -> Result:
    """Check the snapshots that another compiler wrote after each of its passes. The arguments are `check`'s."""
    from tilegate.adapters.folders import list_snapshots, require_applicable  # which imports every format

    def request() -> Request:
        listing, asked = list_snapshots(Path(folder)), listed(devices)
        config = Config.of(target or listing.files[0].format.target, options, listed(plugins))
        require_applicable(listing, config.options, asked)
        given = listed(inputs) or listing.files[0].format.examples()
        return Request(config, None, listing.files, given, listed(expected), devices=asked, notes=listing.notes)

    return answer(request, instruments, progress, cache, cores)


def compile_graph(
    graph: Any,
    *,
    until: str | None = None,
    inputs: InputSets | None = None,
    target: TargetLike | None = None,
    plugins: Sequence[PluginLike] = (),
    pipeline: PipelineLike | None = None,
    **options: Any,
) -> Module:
    """Run the pipeline unchecked, through the pass `until` or to its end. Raises `Rejected`."""
    config = Config.of(target or "default", options, listed(plugins), pipeline)
    return compile_unchecked(Request(config, settled(graph), inputs=listed(inputs)), until)[0]


def listed(given: Any) -> list[Any]:
    """Make a list of what was given. Where a list is asked for, one item may be given bare."""
    is_many = isinstance(given, Iterable) and not isinstance(given, Mapping | str | bytes)
    return [] if given is None else list(given) if is_many else [given]
