"""Choosing the device and the precision of matrix products."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.settings import Hardware


def select_device(hardware: Hardware) -> torch.device:
    """This process's device, made current."""
    number = hardware.cuda_device_number
    if hardware.device == "cpu" or (hardware.device == "auto" and number is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    if number is None or int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        number = int(os.environ.get("LOCAL_RANK", 0))
        if torch.cuda.device_count() == 1 and "SLURM_GPUS_PER_TASK" in os.environ:  # each task sees only its own
            number = 0
    if not 0 <= number < torch.cuda.device_count():
        raise InputError(
            f"GPU {number} is wanted and {torch.cuda.device_count()} are visible; "
            "start one rank for each GPU, check --cuda_device_number, or pass --device cpu"
        )
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


@contextmanager
def tensor_cores(precision: str) -> Iterator[None]:
    """Let float32 products on a GPU round to TF32, if `precision` is tf32 or coarser."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = precision in ("tf32", "bf16")
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Products in bfloat16 for a forward pass, if `precision` is bf16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)
