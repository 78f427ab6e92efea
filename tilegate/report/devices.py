"""What devices' answers do to a report's verdict."""

from collections.abc import Sequence

from tilegate.report.model import Blame, DeviceReport, Report

DEVICE_COMPILES = "device-compiles"


def with_devices(report: Report, devices: Sequence[DeviceReport]) -> Report:
    """Copy the report, with these devices' answers. They can only overturn a verdict of `passed`.

    A wrong answer outranks a missing one: it is a finding, whatever became of the other devices.
    """
    update: dict[str, object] = {"devices": list(devices)}
    if report.verdict != "passed" or not devices:
        return report.model_copy(update=update)
    if wrong := next((device for device in devices if device.status == "failed"), None):
        update |= {"verdict": "failed", "blame": _blame(wrong), "summary": _sentence(wrong, "failed")}
    elif silent := next((device for device in devices if device.status == "not_run"), None):
        update |= {"verdict": "error", "summary": _sentence(silent, "gave no answer")}
    else:
        agreed = (f"the device {device.name} agrees{_aside(device)}" for device in devices)
        update["summary"] = "; ".join([report.summary.rstrip("."), *agreed]) + "."
    return report.model_copy(update=update)


def _blame(device: DeviceReport) -> Blame:
    where = device.kernel.model_dump(include={"function", "op", "origin"}) if device.kernel else {}
    rule = DEVICE_COMPILES if device.refusal else None
    return Blame.model_validate({"pass": None, "rule": rule, "device": device.name, **where})


def _sentence(device: DeviceReport, what: str) -> str:
    return f"The device {device.name} {what}. {device.message or ''}".rstrip()


def _aside(device: DeviceReport) -> str:
    return f" ({device.message.rstrip('.')})" if device.message else ""
