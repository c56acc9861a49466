"""What surrounds the work on a GPU, as far as it can be checked without one."""

import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from gns_kan.commands import main
from gns_kan.data.samples import Samples
from gns_kan.model.radius_graph.layers import pure_update
from gns_kan.nn.compiling import compiled
from gns_kan.nn.kernels import kan_torch
from gns_kan.runtime import cuda_graphs
from gns_kan.runtime.cuda_graphs import CudaGraphRunner
from gns_kan.runtime.errors import CompileError
from gns_kan.train.cuda_graph_loss import CudaGraphLoss, padded
from gns_kan.train.loss import Loss
from tests import helpers
from tests.train.runs import flags

PRECISION_SWITCHES = """
import torch
from gns_kan.runtime.devices import tensor_cores

matmul = torch.backends.cuda.matmul

def check():
    before = matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision
    for precision, newer, older in [("fp32", "ieee", "highest"), ("tf32", "tf32", "high")]:
        with tensor_cores(precision):
            assert (matmul.fp32_precision, torch.get_float32_matmul_precision()) == (newer, older)
            assert matmul.allow_tf32 == (newer == "tf32")
        assert (matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision) == before

torch.backends.fp32_precision = "tf32"
check()
torch.backends.fp32_precision = "ieee"
assert matmul.fp32_precision == "ieee"
matmul.fp32_precision = "tf32"
check()
torch.set_float32_matmul_precision("medium")
check()
assert torch.get_float32_matmul_precision() == "medium"
"""


def test_either_of_torchs_precision_switches_may_be_set_and_is_kept():
    result = subprocess.run([sys.executable, "-c", PRECISION_SWITCHES], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def cuda_calls(monkeypatch):
    """Stands in for streams and graphs, with torch's own `graph` on top of them. Lists what is called, in order."""
    calls = []

    class Stream:
        device = torch.device("cpu")
        __init__ = wait_stream = synchronize = lambda *_: None

    @contextmanager
    def device(chosen):
        calls.append(chosen)
        yield

    def logged(name):
        return lambda *_, **__: calls.append(name)

    graph = SimpleNamespace(capture_begin=logged("begin"), capture_end=logged("end"), replay=logged("replay"))
    stand_ins = {
        "Stream": Stream,
        "current_stream": Stream,
        "current_device": lambda: 0,
        "stream": nullcontext,
        "CUDAGraph": lambda: graph,
    }
    stand_ins |= {name: logged(name) for name in ("empty_cache", "synchronize", "graph_pool_handle")}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch._C, "_host_emptyCache", lambda: None, raising=False)
    yield calls
    cuda_graphs._side_stream.cache_clear()


def test_nothing_is_compiled_within_a_recording(cuda_calls, monkeypatch):
    def backend(graph, inputs):
        cuda_calls.append("compile")
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr("gns_kan.nn.kernels._choice", "torch")
    kernels = tuple(compiled(function, 0, -1) for function in kan_torch._EAGER)
    monkeypatch.setattr("gns_kan.nn.kernels.kan_torch._COMPILED", kernels)
    monkeypatch.setattr("gns_kan.model.radius_graph.layers.pure_update", compiled(pure_update, 0))
    loss = CudaGraphLoss(Loss(helpers.simulator(blocks=1, coarse_blocks=0)))
    loss(padded(helpers.batch(Samples([helpers.trajectory(200)], helpers.metadata(), 6, 0))))
    torch.compiler.reset()
    assert "compile" in cuda_calls
    assert cuda_calls[-4:] == ["empty_cache", "begin", "end", "replay"]


def test_a_graph_is_replayed_on_the_device_that_it_was_made_for(cuda_calls):
    replay = CudaGraphRunner(lambda tensors: -tensors["x"])
    replay({"x": torch.ones(2)})
    cuda_calls.clear()
    replay({"x": torch.ones(2)})
    assert cuda_calls == [replay.stream.device, "replay"]


def test_a_recording_that_fails_names_the_flags_that_avoid_it(cuda_calls):
    def function(tensors):
        if "begin" in cuda_calls:
            raise RuntimeError("not permitted when stream is capturing\nat length")

    with pytest.raises(CompileError, match=r"capturing\); pass --compile false, .* --cuda_graphs false"):
        CudaGraphRunner(function)({"x": torch.ones(2)})


@pytest.mark.parametrize("failing", ["fw_compiler", "bw_compiler"])
def test_a_compiler_error_names_the_flag_that_avoids_it(sand, tmp_path, monkeypatch, capsys, failing):
    from torch._dynamo.backends.common import aot_autograd
    from torch._inductor.exc import InductorError

    def fail(graph, inputs):
        raise InductorError(RuntimeError("ptxas failed\nat length"), None)

    compilers = {"fw_compiler": lambda graph, inputs: torch._functorch.aot_autograd.make_boxed_func(graph)}
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=aot_autograd(**compilers | {failing: fail})))
    monkeypatch.setattr("gns_kan.model.radius_graph.layers.pure_update", compiled(pure_update, 0))  # as on a GPU
    monkeypatch.setattr("gns_kan.nn.compiling._enabled", True, raising=False)
    command = ["train", *flags(sand, tmp_path, "--use_kan=0", "--ntraining_steps=1")]
    torch.compiler.reset()
    assert main(command) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "(ptxas failed); pass --compile false" in line
    assert main([*command, "--compile", "false"]) == 0
    torch.compiler.reset()
