"""Writes the pages that come from the source. A test fails when one is stale."""

from pathlib import Path

from tilegate.driver.listings import rules_manual
from tilegate.frontends.onnx.manual import manual
from tilegate.frontends.tflite.manual import manual as tflite_manual
from tilegate.ir.schema import published

PAGES = {"rules.md": rules_manual, "ops.md": manual, "tflite-ops.md": tflite_manual, "graph.schema.json": published}

if __name__ == "__main__":
    for name, write in PAGES.items():
        Path(__file__).with_name(name).write_text(write(), encoding="utf-8")
