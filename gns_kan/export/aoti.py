"""AOTInductor: the simulator traced by `torch.export` and compiled to machine code, for any number of particles."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export.pt2_archive._package import package_pt2
from torch.utils import cpp_extension

from gns_kan.data.state import Frames, State
from gns_kan.export.description import RECORD, as_text, describe
from gns_kan.export.flat import FlatStep
from gns_kan.export.trial import trial_scene
from gns_kan.model.simulator import Simulator
from gns_kan.nn.compiling import can_compile
from gns_kan.runtime.errors import InputError, first_line

LEVELS = {"AVX2": "x86-64-v3", "AVX512": "x86-64-v4"}
"""In place of this very processor, so that the package runs on any with the same vectors."""


def write(simulator: Simulator, path: Path) -> None:
    device = simulator.device
    capability = torch.backends.cpu.get_cpu_capability()
    _require_tools(device)
    step = FlatStep(simulator)
    state, bounds = trial_scene(simulator, 300)
    inputs = step.inputs(state, bounds)
    particles = torch.export.Dim("particles", min=1)
    shapes = tuple({} if tensor is bounds else {0: particles} for tensor in inputs)
    program = torch.export.export(step, inputs, dynamic_shapes=[shapes])
    options: dict[str, Any] = {"aot_inductor.package": True, "freezing": True, "cpp.dynamic_threads": True}
    options["cpp.weight_prepack"] = False  # or oneDNN would generate and keep code for each new count of edges
    if device.type == "cuda":  # by default, kernels are tuned on random inputs, which make no valid indices
        options["triton.autotune_at_compile_time"] = False
    if capability in LEVELS and hasattr(torch._inductor.config.cpp, "march"):
        options["cpp.march"] = LEVELS[capability]
    # It remarks on each operator that it does not compile.
    logging.getLogger("torch._inductor.ir").setLevel(logging.ERROR)
    module = program.module(check_guards=False)
    try:
        files = torch._inductor.aot_compile(module, *program.example_inputs, options=options)
    except torch._dynamo.exc.TorchDynamoException as error:
        raise InputError(f"AOTInductor failed ({first_line(error)}); use --format torchscript") from error
    description = describe(simulator, "aoti") | {"device": device.type, "cpu_capability": capability}
    with path.open("wb") as file:
        package_pt2(file, aoti_files=files, extra_files={RECORD: as_text(description)})  # type: ignore[arg-type]


def _require_tools(device: torch.device) -> None:
    if not can_compile("cpu"):
        raise InputError("--format aoti needs a C++ compiler; install one, or use --format torchscript")
    toolkit = cpp_extension.CUDA_HOME  # from the variable, else by nvcc, else /usr/local/cuda
    if device.type == "cuda" and not torch.version.hip and not (toolkit and Path(toolkit).is_dir()):
        raise InputError(
            f"--format aoti for a GPU needs the CUDA toolkit, which torch does not bring, and CUDA_HOME is "
            f"{toolkit or 'not set'}; set it to the toolkit's folder, or use --format torchscript"
        )


def read(path: Path, simulator: Simulator) -> Callable[[State, Tensor], Frames]:
    """The export of `simulator`, as its `step`."""
    loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", False, 1, -1)
    flat = FlatStep(simulator)

    def step(state: State, bounds: Tensor) -> Frames:
        return flat.as_frames(loader.run(list(flat.inputs(state, bounds))))

    return step
