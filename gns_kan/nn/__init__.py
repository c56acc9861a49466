"""Kolmogorov-Arnold and MLP layers, with their kernels."""

from gns_kan.nn.compiling import use_compiler
from gns_kan.nn.kan import KAN, KANLinear, frozen, record_off_grid
from gns_kan.nn.kernels import use_kernel
from gns_kan.nn.mlp import MLP

__all__ = ["KAN", "MLP", "KANLinear", "frozen", "record_off_grid", "use_compiler", "use_kernel"]
