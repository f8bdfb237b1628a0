"""Chooses the peers and settings that a model is timed beside, and starts each in a process of its own."""

import dataclasses
import importlib.util
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import cases
import zoo
from ours import Setup
from peer import Job
from process import script, spawn
from results import Start


class Peer:
    def __init__(self, setup: Setup, library: str, setting: str) -> None:
        self.library, self.name = library, f"{library}, {setting}"
        self.build: float | None = None
        files = [str(path) for path in (setup.path, setup.folder / f"{library}-{setting}", setup.inputs)]
        self.job = Job(setting, setup.model, files[0], files[1], files[2], setup.target, setup.precision, setup.threads)

    def call(self, verb: str, repeat: int = 0) -> Any:
        job = dataclasses.asdict(self.job) | {"repeat": repeat}
        return spawn(*script(f"peer_{self.library}.py"), verb, json.dumps(job)).report

    def prepare(self) -> None:
        """Once for a model, or for each size if the setting fixes the shapes."""
        if Path(self.job.folder).exists() and self.job.setting not in ("fixed", "compile"):
            return
        shutil.rmtree(self.job.folder, ignore_errors=True)
        Path(self.job.folder).mkdir()
        report = self.call("prepare")
        self.name, self.build = f"{report['name']}, {self.job.setting}", report["build"]

    def start(self, repeat: int) -> Start:
        figures = self.call("start", repeat)
        return Start(**figures, output=np.load(self.job.file("output.npy")))


def is_installed(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


def peers_of(setup: Setup, libraries: list[str]) -> list[Peer]:
    """The first is ONNX Runtime with its defaults, whose outputs check all others."""
    is_text, decodes = setup.model in zoo.TEXT_MODELS, setup.model == cases.DECODER
    settings = {
        "onnxruntime": ["saved", *["transformer"] * (is_text or decodes or setup.model == "vit")],
        "openvino": ["dynamic"] * (is_text or decodes) + ["fixed"] * (not decodes),
        "torch": ["aotinductor", "compile"] * (not decodes),
    }
    others = [Peer(setup, library, setting) for library in libraries for setting in settings[library]]
    return [Peer(setup, "onnxruntime", "defaults"), *others]
