"""A stand-in for CUDA graphs on a CPU. Like them, it runs no Python again, and keeps to the memory that it recorded."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        results = operator(*arguments, **keywords or {})
        if not operator.is_view:
            self.calls.append((operator, arguments, keywords or {}, tree_leaves(results)))
        return results

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, arguments, keywords, results in self.calls:
                for kept, values in zip(results, tree_leaves(operator(*arguments, **keywords)), strict=True):
                    if kept is not None:  # a number that was read from a tensor would fail here
                        kept.data.copy_(values)


def record_on_a_cpu(monkeypatch):
    stream = SimpleNamespace(device=torch.device("cpu"), wait_stream=lambda _: None)
    stand_ins = {
        "CUDAGraph": Graph,
        "graph": lambda graph, *_, **__: graph,
        "graph_pool_handle": lambda: None,
        "current_device": lambda: 0,
        "current_stream": lambda: stream,
        "device": nullcontext,
        "stream": nullcontext,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr("gns_kan.runtime.cuda_graphs._side_stream", lambda _: stream)
    monkeypatch.setattr("gns_kan.rollout.steps.may_compile", lambda _: True)
