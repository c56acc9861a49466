"""Where each rank runs, and what follows from that: its share of the cores, the backend and the network interface."""

import ipaddress
import logging
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

import psutil
import torch

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.launch import allowed_cores, share_of_cores

log = logging.getLogger(__name__)


class Placement(NamedTuple):
    """What a rank tells the others before they form a process group."""

    host: str
    cores: list[int]
    gpu: str | None
    """The GPU's UUID. Its number would not identify it, as each rank may see different GPUs."""
    master_address: str
    """What MASTER_ADDR resolves to on this host."""


def own_placement(device: torch.device) -> Placement:
    gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    addresses = socket.getaddrinfo(os.environ["MASTER_ADDR"], None, type=socket.SOCK_STREAM)
    _, _, _, _, address = min(addresses)  # IPv4 comes first
    return Placement(socket.gethostname(), allowed_cores(), gpu, str(address[0]))


def cores_of(own: Placement, placements: Sequence[Placement]) -> int:
    """How many cores a rank has to itself."""
    return share_of_cores(own.cores, [placement.cores for placement in placements if placement.host == own.host])


def gradient_backend(placements: Sequence[Placement]) -> str:
    """NCCL if each rank has a GPU of its own, which NCCL requires, and else gloo."""
    gpus = {(placement.host, placement.gpu) for placement in placements}
    if any(placement.gpu is None for placement in placements):
        return "gloo"
    if len(gpus) == len(placements):
        return "nccl"
    counts = f"{len(placements)} ranks have {len(gpus)} GPUs among them"
    if "TORCHELASTIC_RUN_ID" in os.environ:  # only a scheduler shares out GPUs on purpose, as by --ntasks-per-gpu
        raise InputError(f"{counts}; lower --n_gpus or --nproc_per_node to one rank for each GPU, or pass --device cpu")
    log.warning("%s, so gradients go by gloo, which is slower than NCCL", counts)
    return "gloo"


def network_interface(placements: Sequence[Placement]) -> str | None:
    """The interface by which this host reaches rank 0's, or None for a job on one host.

    Gloo would listen where the host's own name points, which on many systems is loopback. For the same reason,
    rank 0's host learns its real address from the other hosts.
    """
    if os.environ.get("LOCAL_WORLD_SIZE") == str(len(placements)):
        return None
    addresses = (placement.master_address for placement in placements)
    master = next((address for address in addresses if not ipaddress.ip_address(address).is_loopback), None)
    if master is None:
        return None
    source = _source_address(master)
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, entries in interfaces if any(entry.address == source for entry in entries)), None)


def _source_address(destination: str) -> str:
    """This host's address on its route to `destination`."""
    with socket.socket(socket.AF_INET6 if ":" in destination else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((destination, int(os.environ["MASTER_PORT"])))  # looks the route up, and sends nothing
        return probe.getsockname()[0]
