"""Taking a GPU's path on any device, and counting the times that the host would wait for a GPU."""

import warnings
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gns_kan.runtime import transfers
from tests.rollout.recordings import record_on_a_cpu

READING_METHODS = {"cpu", "numpy", "tolist", "__array__", "new_tensor"}
"""A CPU does these with no operator. The last is a copy to the device, which waits too."""
READING_OPERATORS = {"_local_scalar_dense", "nonzero", "masked_select", "repeat_interleave", "bincount", "equal"}


class _Methods(TorchFunctionMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = getattr(function, "__name__", "")
        uploads = name in ("tensor", "as_tensor") and "device" in (keywords or {}) and not torch.is_tensor(arguments[0])
        if uploads or (name in READING_METHODS and not isinstance(arguments[0], _OnHost)):
            self.waits.append(name)
        return function(*arguments, **keywords or {})


class _Operators(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        name = operator.overloadpacket.__name__
        indices = arguments[1] if name in ("index", "index_put", "index_put_") else []
        masked = any(index is not None and index.dtype == torch.bool for index in indices)
        if masked or name in READING_OPERATORS or "unique" in name:
            self.waits.append(name)
        return operator(*arguments, **keywords or {})


class _OnHost(torch.Tensor):
    """What a `HostCopy` gives, which costs nothing to read."""


def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(transfers, "QUEUED_DEVICES", {"cpu", "cuda"})
    monkeypatch.setattr("gns_kan.nn.kernels._choice", "torch")  # the others read their tensors as arrays
    monkeypatch.setattr("gns_kan.nn.compiling._enabled", False)
    record_on_a_cpu(monkeypatch)
    tensors = transfers.HostCopy.tensors

    def marked(copy):
        return {name: tensor.as_subclass(_OnHost) for name, tensor in tensors(copy).items()}

    monkeypatch.setattr(transfers.HostCopy, "tensors", marked)


@contextmanager
def counting_waits(device):
    """Yield a list that grows by one with each wait. A GPU reports its own."""
    if device.type == "cpu":
        waits = []
        with _Methods(waits), _Operators(waits):
            yield waits
        return
    with warnings.catch_warnings(record=True) as waits:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")
