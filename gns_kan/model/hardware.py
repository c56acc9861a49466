"""Running a simulator on the device and with the kernels that the hardware settings choose."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from gns_kan.graph.cluster import check_search
from gns_kan.nn import compiling, kernels, use_compiler, use_kernel
from gns_kan.runtime.devices import select_device
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.settings import Hardware, build


def current_hardware() -> Hardware:
    """The default settings, but for what `use_kernel` and `use_compiler` have chosen."""
    return build(Hardware, {"kan_kernel": kernels._choice, "compile": compiling._enabled})


@contextmanager
def using_hardware(hardware: Hardware) -> Iterator[torch.device]:
    """Choose the kernels, and yield this process's device. After the block, both are as they were."""
    try:
        check_search(hardware.neighbour_search)
    except ValueError as error:
        raise InputError(f"--neighbour_search: {error}") from None
    with ExitStack() as restore:
        restore.callback(_choose_kernels, current_hardware())
        if torch.cuda.is_initialized():
            restore.callback(torch.cuda.set_device, torch.cuda.current_device())
        _choose_kernels(hardware)
        yield select_device(hardware)


def _choose_kernels(hardware: Hardware) -> None:
    use_kernel(hardware.kan_kernel)
    use_compiler(hardware.compile)
