"""Turns a reproducer into a request. An archive may come from anyone, so no command or device file in it is run."""

from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from tilegate.adapters.folders import list_snapshots
from tilegate.adapters.formats import SnapshotFile
from tilegate.adapters.native import NATIVE
from tilegate.adapters.onnx import ONNX
from tilegate.adapters.tflite import TFLITE
from tilegate.checks.registry import RULES
from tilegate.driver.config import Config, options_of
from tilegate.driver.reproducers.archive import EVIDENCE, GRAPH, Manifest, member, unpack
from tilegate.driver.reproducers.packing import FACTS, PIPELINE, TARGET, Facts
from tilegate.driver.request import Request
from tilegate.errors import Rejected
from tilegate.plugins.pipelines import IMPORT, PipelineFile, read_pipeline
from tilegate.targets import Target
from tilegate.util.identity import versions
from tilegate.util.toml import is_toml_name

# These speak of passes that a record does not have.
_WHOLE: dict[str, object] = {"inject": None, "unchecked": [], "pass_limit": None, "precision": {}}


def reopened(asked: Request, archive: Path, own_target: bool, own_passes: bool) -> Request:
    """Fill in from the archive what the caller left open."""
    (folder := asked.scratch.fresh("reproducer")).mkdir()
    manifest, evidence = unpack(archive, folder), folder / EVIDENCE
    facts, given = _facts(evidence), asked.config
    if facts.rule and facts.rule not in {*RULES, *(rule.name for rule in given.registry.rules)}:
        raise Rejected(f"This failure is of the rule {facts.rule}, which is not installed. Give its --plugin.")
    options = manifest.options | given.options.model_dump(exclude_unset=True)
    request = replace(asked, notes=_changed_versions(facts), devices=asked.devices or _devices(manifest, given))
    if not asked.inputs:
        recorded = [member(evidence, name) for name in facts.inputs]
        if recorded:
            options |= {"harsh": False, "dims": facts.tuned_for or {}, "tune_for_inputs": facts.tuned_for is None}
        request = replace(
            request,
            inputs=recorded or [member(folder, name) for name in manifest.inputs],
            expected=asked.expected or [member(folder, name) for name in manifest.expected],
            probes=[(description, member(evidence, name)) for description, name in facts.probes.items()],
        )
    target = _target(manifest, folder, given) if own_target else given.target
    config = replace(given, target=target, options=options_of(options))
    if manifest.graph is None:
        snapshots = list_snapshots(member(folder, GRAPH)).files
        if snapshots[0].format.is_code:
            raise Rejected("The reproducer holds snapshots that are code, which an archive is not trusted to run.")
        return replace(request, config=config, graph=None, snapshots=snapshots)
    if own_passes:
        pipeline, missing = _pipeline(manifest, evidence, given)
        if missing:
            return _from_the_record(replace(request, config=config), facts, evidence, missing)
        config = replace(config, pipeline=pipeline, passes=given.registry.pipeline(pipeline))
    return replace(request, config=config, graph=member(folder, manifest.graph))


def _facts(evidence: Path) -> Facts:
    try:
        return Facts.model_validate_json((evidence / FACTS).read_bytes())
    except FileNotFoundError:
        return Facts(versions={})
    except (OSError, ValidationError):
        raise Rejected(f"The reproducer's {EVIDENCE}/{FACTS} is damaged.") from None


def _changed_versions(facts: Facts) -> list[str]:
    here = versions()
    return [
        f"The reproducer was made with {name} {version}, and this is {here.get(name, 'without it')}."
        for name, version in facts.versions.items()
        if here.get(name) != version
    ]


def _target(manifest: Manifest, folder: Path, given: Config) -> Target:
    for name in (f"{EVIDENCE}/{TARGET}", manifest.target):
        if is_toml_name(name) and (folder / name).exists():
            return given.registry.target(member(folder, name))
    return given.registry.named_target(manifest.target)


def _devices(manifest: Manifest, given: Config) -> list[str]:
    if lacking := [name for name in manifest.devices if name not in given.registry.device_names()]:
        raise Rejected(f"This failure needs the device {lacking[0]!r}. Give it, or another, with --device.")
    return manifest.devices


def _pipeline(manifest: Manifest, evidence: Path, given: Config) -> tuple[PipelineFile, list[str]]:
    """Return the pipeline, and those of its passes that are not to be had here."""
    if manifest.pipeline in given.registry.pipelines or not (evidence / PIPELINE).is_file():
        return given.registry.named_pipeline(manifest.pipeline) if manifest.pipeline else PipelineFile(), []
    pipeline = read_pipeline(evidence / PIPELINE)
    named = {*(pipeline.passes or ()), *pipeline.replace.values()} - {IMPORT}
    return pipeline, sorted(named - given.registry.passes.keys() | pipeline.commands.keys())


def _from_the_record(request: Request, facts: Facts, evidence: Path, missing: list[str]) -> Request:
    """Ask for what a pass left to be held to what it was given, which can be done without the pass."""
    lacking = f"{', '.join(missing)} cannot be run here"
    advice = f"Give its --plugin, or read the archive's {EVIDENCE}/{PIPELINE} and give that as --pipeline."
    if facts.culprit is None or facts.before is None or facts.after is None:
        raise Rejected(f"{lacking}, and the guilty pass left no graph to check in its place. {advice}")
    format_ = {".json": NATIVE, ".tflite": TFLITE}.get(Path(facts.after).suffix, ONNX)
    before = SnapshotFile(member(evidence, facts.before), "before", format_)
    after = SnapshotFile(
        member(evidence, facts.after), facts.culprit, format_, facts.exact, facts.replaces, facts.precision
    )
    return replace(
        request,
        config=replace(request.config, options=request.config.options.model_copy(update=_WHOLE)),
        graph=None,
        snapshots=[before, after],
        notes=[*request.notes, f"{lacking}, so the graph that {facts.culprit} left was checked in its place."],
        if_sound=f"{lacking}, and the graph that {facts.culprit} left does not show the fault. {advice}",
    )
