"""A CUDA build of torch, as PyPI has it, on a machine without the CUDA toolkit."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

import gns_kan
from gns_kan.export import aoti
from gns_kan.runtime.errors import InputError
from tests import helpers

PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(solver CXX)
find_package(gns_kan REQUIRED)
add_executable(solver solver.cpp)
target_link_libraries(solver PRIVATE gns_kan::simulator)
"""
SOLVER = """
#include <c10/core/Device.h>
#include <iostream>
int main() { std::cout << c10::Device("cuda:1").str(); }
"""


@pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("cmake") and shutil.which("c++")), reason="needs CMake, C++ and Linux"
)
def test_a_solver_builds_and_loads_the_gpus_library(tmp_path):
    """The stand-in has this torch's headers and CPU libraries, and a CMake package that fails as the real one does."""
    installed = Path(torch.__file__).parent
    libraries = tmp_path / "torch" / "lib"
    package = tmp_path / "torch" / "share" / "cmake" / "Torch"
    libraries.mkdir(parents=True)
    package.mkdir(parents=True)
    (package / "TorchConfig.cmake").write_text('message(FATAL_ERROR "I cannot find the CUDA libraries")')
    (tmp_path / "torch" / "include").symlink_to(installed / "include")
    for library in (installed / "lib").iterdir():
        if library.name not in ("libtorch.so", "libtorch_cuda.so"):
            (libraries / library.name).symlink_to(library)

    def library(name, source, *links):
        words = ["c++", "-shared", "-fPIC", "-o", libraries / name, "-x", "c++", "-", "-Wl,--no-as-needed", *links]
        subprocess.run(words, input=source, text=True, check=True)

    library("libtorch_cuda.so", '#include <cstdio>\nint loaded = std::printf("loaded ");')
    library("libtorch.so", "", f"-L{libraries}", "-ltorch_cuda", "-Wl,-rpath,$ORIGIN")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "solver.cpp").write_text(SOLVER)
    prefix = f"{Path(gns_kan.__file__).parent / 'export' / 'cpp'};{package.parent}"
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}"], check=True)
    subprocess.run(["cmake", "--build", tmp_path / "build"], check=True)
    assert subprocess.check_output(tmp_path / "build" / "solver", text=True) == "loaded cuda:1"


@pytest.mark.parametrize(("home", "named"), [(None, "not set"), ("/no/cuda", "/no/cuda")])
def test_aoti_for_a_gpu_is_refused_before_any_work(tmp_path, monkeypatch, home, named):
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", home)
    monkeypatch.setattr(aoti, "can_compile", lambda device_type: True)
    simulator = helpers.simulator()
    monkeypatch.setattr(gns_kan.Simulator, "device", torch.device("cuda", 0))
    with pytest.raises(InputError, match=f"CUDA toolkit.*CUDA_HOME is {named};.*--format torchscript"):
        aoti.write(simulator, tmp_path / "simulator.pt2")
