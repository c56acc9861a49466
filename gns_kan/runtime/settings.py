"""Building settings dataclasses, and the settings of every command that computes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from gns_kan.runtime.errors import require_positive


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Hardware"""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one."""
    cuda_device_number: int | None = None
    """The GPU of a single process. Under torchrun each rank takes its own."""
    precision: Literal["auto", "fp32", "tf32", "bf16"] = "auto"
    """The precision of matrix products only. `auto` is tf32 for training on a GPU, and otherwise fp32."""
    kan_kernel: Literal["auto", "torch", "numba", "triton"] = "auto"
    """`auto` is numba on a CPU and torch on a GPU. On a CPU, `torch` turns off the networks' other kernels too."""
    compile: bool = True
    """Use torch.compile, and in a GPU's rollouts CUDA graphs and Triton kernels. `false` is slower."""
    neighbour_search: Literal["cells", "cluster"] = "cells"
    """`cluster` is torch-cluster, which gives the same edges more slowly. Periodic boxes always use cells."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Ranks"""

    n_gpus: int = 1
    """Start this many ranks on this machine, one to a GPU; without GPUs, on its cores. A launcher's own count wins."""

    def __post_init__(self) -> None:
        require_positive(self, "n_gpus")


def build[Settings](group: type[Settings], values: Mapping[str, Any]) -> Settings:
    """The settings dataclass `group`, from those of `values` that it has."""
    return group(**{field.name: values[field.name] for field in fields(group) if field.name in values})  # type: ignore[arg-type]
