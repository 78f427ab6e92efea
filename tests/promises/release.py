"""Where the release's records are, and how today's answers are held against them."""

import json
from pathlib import Path

RELEASE = Path(__file__).parent / "f403853"


def read_json(path):
    return json.loads(path.read_text())


def losses(stored, today, where=""):
    """List each place where the JSON `today` lacks or changes something of `stored`. It is free to add fields."""
    if isinstance(stored, dict) and isinstance(today, dict):
        found = [f"{where}.{key} is gone" for key in stored if key not in today]
        for key in stored.keys() & today.keys():
            found += losses(stored[key], today[key], f"{where}.{key}")
        return found
    if isinstance(stored, list) and isinstance(today, list) and len(stored) == len(today):
        return [loss for k, item in enumerate(stored) for loss in losses(item, today[k], f"{where}[{k}]")]
    return [] if stored == today else [f"{where} was {stored!r}, and is {today!r}"]


def blamed(report):
    """Give the verdict, the pass and the rule of a report in its JSON form."""
    blame = report["blame"] or {}
    return report["verdict"], blame.get("pass"), blame.get("rule")
