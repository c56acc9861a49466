"""Copies between the host and a GPU for which the host does not wait."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

QUEUED_DEVICES = {"cuda"}
"""Those that work through a queue, so that the host must wait for all of it in order to read any value."""


def is_queued(device: torch.device) -> bool:
    return device.type in QUEUED_DEVICES


def uploaded(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """The host's `tensors` on the device."""
    return {name: tensor.to(device, non_blocking=True) for name, tensor in tensors.items()}


class HostCopy:
    """Starts to copy tensors from one device. Once the host has waited for later work, reading them costs no wait."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = {name: tensor.detach() for name, tensor in tensors.items()}
        self._done = None
        if on_gpu := [tensor.device for tensor in tensors.values() if tensor.is_cuda]:
            self._tensors = {name: tensor.to("cpu", non_blocking=True) for name, tensor in self._tensors.items()}
            self._done = torch.cuda.current_stream(on_gpu[0]).record_event()

    def tensors(self) -> dict[str, Tensor]:
        """Those from a GPU are in page-locked memory, of which there is little, so copy any that you keep."""
        if self._done is not None and not self._done.query():
            self._done.synchronize()
        return self._tensors

    def arrays(self) -> dict[str, np.ndarray]:
        """In ordinary memory."""
        return {name: tensor.numpy().copy() for name, tensor in self.tensors().items()}


def one_behind[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Each item, once the next has been made. An error in making that one is raised in its own turn."""
    waiting: list[Item] = []
    try:
        for item in items:
            waiting.append(item)
            if len(waiting) > 1:
                yield waiting.pop(0)
    except Exception:
        yield from waiting
        raise
    yield from waiting
