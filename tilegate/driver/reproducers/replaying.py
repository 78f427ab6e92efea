"""Runs a reproducer again. An archive may come from anyone, so no command or device file in it is ever run."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from tilegate.adapters.folders import Form, SnapshotFile, list_snapshots
from tilegate.checks.registry import RULES
from tilegate.driver.examination import Examination
from tilegate.driver.reproducers.archive import EVIDENCE, GRAPH, Manifest, member, unpack
from tilegate.driver.reproducers.packing import FACTS, PIPELINE, TARGET, Facts
from tilegate.driver.setup import Setup, settings_of
from tilegate.errors import Rejected
from tilegate.plugins.pipelines import IMPORT, PipelineFile, read_pipeline
from tilegate.targets import Target
from tilegate.util.identity import versions

# These speak of passes that a record does not have.
_WHOLE: dict[str, object] = {"inject": None, "unchecked": [], "pass_limit": None}


def replay(
    examination: Examination, archive: Path, own_target: bool, own_passes: bool, own_devices: bool
) -> tuple[Callable[[], None], list[str]]:
    """Fill in from the archive what the caller left open. Gives what starts the examination, and the devices."""
    (folder := examination.scratch / "reproducer").mkdir()
    manifest, evidence = unpack(archive, folder), folder / EVIDENCE
    facts, given = _facts(evidence), examination.setup
    if facts.rule and facts.rule not in {*RULES, *(rule.name for rule in given.toolbox.rules)}:
        raise Rejected(f"This failure is of the rule {facts.rule}, which is not installed. Give its --plugin.")
    options = manifest.options | given.options.model_dump(exclude_unset=True)
    examination.notes += _changed_versions(facts)
    if not examination.inputs:
        recorded = [member(evidence, name) for name in facts.inputs]
        examination.inputs = recorded or [member(folder, name) for name in manifest.inputs]
        examination.expected = examination.expected or [member(folder, name) for name in manifest.expected]
        options |= {"harsh": False, "dims": {}} if recorded else {}
    target = _target(manifest, folder, given) if own_target else given.target
    examination.setup = replace(given, target=target, options=settings_of(options))
    devices = _devices(manifest, given) if own_devices else []
    if manifest.graph is None:
        return lambda: examination.trace(list_snapshots(member(folder, GRAPH)).files), devices
    if own_passes:
        pipeline, missing = _pipeline(manifest, evidence, given)
        if missing:
            return _from_the_record(examination, facts, evidence, missing), devices
        examination.setup = replace(examination.setup, pipeline=pipeline, passes=given.toolbox.pipeline(pipeline))
    graph = member(folder, manifest.graph)
    return lambda: examination.check(graph), devices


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


def _target(manifest: Manifest, folder: Path, given: Setup) -> Target:
    for name in (f"{EVIDENCE}/{TARGET}", manifest.target):
        if name.endswith(".toml") and (folder / name).exists():
            return given.toolbox.target(member(folder, name))
    return given.toolbox.named_target(manifest.target)


def _devices(manifest: Manifest, given: Setup) -> list[str]:
    for name in (name for name in manifest.devices if name not in given.toolbox.device_names()):
        raise Rejected(f"This failure needs the device {name!r}. Give it, or another, with --device.")
    return manifest.devices


def _pipeline(manifest: Manifest, evidence: Path, given: Setup) -> tuple[PipelineFile, list[str]]:
    """With those of its passes that are not to be had here."""
    if manifest.pipeline in given.toolbox.pipelines or not (evidence / PIPELINE).is_file():
        return given.toolbox.named_pipeline(manifest.pipeline) if manifest.pipeline else PipelineFile(), []
    pipeline = read_pipeline(evidence / PIPELINE)
    named = {*(pipeline.passes or ()), *pipeline.replace.values()} - {IMPORT}
    return pipeline, sorted(named - given.toolbox.passes.keys() | pipeline.commands.keys())


def _from_the_record(examination: Examination, facts: Facts, evidence: Path, missing: list[str]) -> Callable[[], None]:
    """Without the pass itself, what it left can still be held against what it was given."""
    lacking = f"{', '.join(missing)} cannot be run here"
    advice = f"Give its --plugin, or read the archive's {EVIDENCE}/{PIPELINE} and give that as --pipeline."
    if facts.culprit is None or facts.before is None or facts.after is None:
        raise Rejected(f"{lacking}, and the guilty pass left no graph to check in its place. {advice}")
    examination.notes.append(f"{lacking}, so the graph that {facts.culprit} left was checked in its place.")
    examination.setup = replace(examination.setup, options=examination.setup.options.model_copy(update=_WHOLE))
    form: Form = "tilegate" if facts.after.endswith(".json") else "onnx"
    before = SnapshotFile(member(evidence, facts.before), "before", form)
    after = SnapshotFile(member(evidence, facts.after), facts.culprit, form, facts.exact, facts.replaces)

    def work() -> None:
        examination.trace([before, after])
        if examination.ledger is None or examination.ledger.blame is None:  # "passed" would say that it was mended
            raise Rejected(f"{lacking}, and the graph that {facts.culprit} left does not show the fault. {advice}")

    return work
