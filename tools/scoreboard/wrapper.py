"""Timing the C++ wrapper, in a program of its own."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from problems import Problem

import gns_kan
from gns_kan.export import export
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError

FORMATS = {"aoti": "AOTInductor", "torchscript": "TorchScript"}


class Wrapper:
    """Builds the program and both exports in `cache`, unless they are there."""

    def __init__(self, simulator: Simulator, cache: Path) -> None:
        self.features = simulator.material_features
        self.program = built_program(cache / "cpp")
        self.exports = {kind: cache / f"{fingerprint(simulator)}.{kind}" for kind in FORMATS}
        for kind, path in self.exports.items():
            if not path.exists():
                print(f"Exporting {path}", file=sys.stderr)
                export(simulator, path, kind)

    def frame_seconds(self, kind: str, problem: Problem, frames: int) -> float:
        types, material = problem.particles(self.features)
        with tempfile.NamedTemporaryFile() as scene:
            for values in problem.bounds, types, material, problem.history:
                scene.write(values.astype(np.float64).tobytes())
            scene.flush()
            return float(output_of(self.program, self.exports[kind], scene.name, problem.count, frames))


def built_program(folder: Path) -> Path:
    if not shutil.which("cmake"):
        raise InputError("--cpp needs CMake and a C++ compiler")
    prefix = output_of(sys.executable, "-m", "gns_kan", "cmake").strip()
    output_of("cmake", "-S", Path(__file__).parent, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", folder)
    return folder / "time_steps"


def fingerprint(simulator: Simulator) -> str:
    """Changes with the model, and with the code that an export holds."""
    digest = hashlib.sha256(repr((simulator.architecture, simulator.calibration)).encode())
    for values in simulator.state_dict().values():
        digest.update(values.numpy().tobytes())
    for folder in "export", "graph", "model", "nn":
        for source in sorted((Path(gns_kan.__file__).parent / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def output_of(*words: object) -> str:
    finished = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if finished.returncode:
        raise InputError(f"{words[0]} failed: {finished.stderr.strip()}")
    return finished.stdout
