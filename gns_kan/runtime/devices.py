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
        # A launcher may show each rank only its own GPU. `join_ranks` notices if two ranks have the same.
        number = 0 if torch.cuda.device_count() == 1 else int(os.environ.get("LOCAL_RANK", 0))
    if not 0 <= number < torch.cuda.device_count():
        raise InputError(
            f"GPU {number} is wanted and {torch.cuda.device_count()} are visible; "
            "start one rank for each GPU, check --cuda_device_number, or pass --device cpu"
        )
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


@contextmanager
def tensor_cores(precision: str) -> Iterator[None]:
    """Let float32 products on a GPU round to TF32, if `precision` is tf32 or coarser.

    Torch has an older and a newer switch for this, and reading the older fails while they disagree. Inductor still
    reads it, so in the block they agree, whichever the caller has set. Afterwards both are as they were.
    """
    backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    newer_settings = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"  # with which the older switch can always be read
    older_setting = torch.get_float32_matmul_precision()
    torch.backends.cuda.matmul.allow_tf32 = precision in ("tf32", "bf16")  # sets both
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older_setting)
        for backend, setting in zip(backends, newer_settings, strict=True):
            backend.fp32_precision = "none"  # follows torch.backends.fp32_precision
            if backend.fp32_precision != setting:
                backend.fp32_precision = setting


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Products in bfloat16 for a forward pass, if `precision` is bf16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)
