"""The simulator written the plain way: recursive splines, and joined edge inputs.

It shares no code with gns_kan. Tests take it as the truth, and tools/benchmark.py as the baseline. Parameters
have the names that gns_kan gives them, so that state dicts carry over.
"""

from itertools import pairwise

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import nn
from torch.nn import functional


class KANLinear(nn.Module):
    def __init__(self, n_in, n_out, grid_size=5, order=3):
        super().__init__()
        self.order = order
        knots = torch.arange(-order, grid_size + order + 1, dtype=torch.float64) * (2 / grid_size) - 1
        self.register_buffer("grid", knots.float().repeat(n_in, 1))
        self.base_weight = nn.Parameter(torch.randn(n_out, n_in) / n_in**0.5)
        self.spline_weight = nn.Parameter(torch.randn(n_out, n_in, grid_size + order) / 100)
        self.spline_scaler = nn.Parameter(torch.randn(n_out, n_in) / n_in**0.5)

    def forward(self, x):
        """By the Cox-de Boor recursion."""
        knots, at = self.grid, x[:, :, None]
        splines = ((knots[:, :-1] <= at) & (at < knots[:, 1:])).to(x.dtype)
        for k in range(1, self.order + 1):
            rising = (at - knots[:, : -k - 1]) / (knots[:, k:-1] - knots[:, : -k - 1])
            falling = (knots[:, k + 1 :] - at) / (knots[:, k + 1 :] - knots[:, 1:-k])
            splines = rising * splines[..., :-1] + falling * splines[..., 1:]
        weight = self.spline_weight * self.spline_scaler[..., None]
        return functional.silu(x) @ self.base_weight.T + splines.flatten(1) @ weight.flatten(1).T


class Stack(nn.Module):
    def __init__(self, kan, widths):
        super().__init__()
        self.kan = kan
        self.layers = nn.ModuleList((KANLinear if kan else nn.Linear)(*pair) for pair in pairwise(widths))

    def forward(self, x):
        for index, layer in enumerate(self.layers):
            x = layer(x if self.kan or index == 0 else functional.silu(x))
        return x


class Coder(nn.Module):
    def __init__(self, function, norm):
        super().__init__()
        self.function, self.norm = function, norm

    def forward(self, x):
        return self.norm(self.function(x))


class Block(nn.Module):
    def __init__(self, stack, latent):
        super().__init__()
        self.edge_function, self.edge_norm = stack(3 * latent, latent), nn.LayerNorm(latent)
        self.node_function, self.node_norm = stack(2 * latent, latent), nn.LayerNorm(latent)

    def forward(self, nodes, edges, senders, receivers):
        joined = torch.cat([nodes.index_select(0, receivers), nodes.index_select(0, senders), edges], dim=1)
        messages = self.edge_norm(self.edge_function(joined))
        aggregated = torch.zeros_like(nodes).index_add(0, receivers, messages)
        return nodes + self.node_norm(self.node_function(torch.cat([aggregated, nodes], dim=1))), edges + messages


class Simulator(nn.Module):
    def __init__(self, metadata, noise_std, kan, hidden, latent=128, blocks=10):
        super().__init__()

        def stack(n_in, n_out):
            return Stack(kan, [n_in, *hidden, n_out])

        dim, self.radius, self.noise_std = len(metadata.bounds), metadata.radius, noise_std
        for name in ("bounds", "vel_mean", "vel_std", "acc_mean", "acc_std"):
            value = np.array(getattr(metadata, name))
            value = np.hypot(value, noise_std) if name.endswith("std") else value
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)
        self.embedding = nn.Embedding(9, 16)
        self.node_encoder = Coder(stack(7 * dim + 16, latent), nn.LayerNorm(latent))
        self.edge_encoder = Coder(stack(dim + 1, latent), nn.LayerNorm(latent))
        self.blocks = nn.ModuleList(Block(stack, latent) for _ in range(blocks))
        self.decoder = Coder(stack(latent, dim), nn.Identity())

    def graph(self, positions, counts):
        """[2, edges] for scenes of the given particle counts: by a k-d tree on a CPU, by all pairs on a GPU."""
        graphs, start = [], 0
        for scene in positions.split(counts):
            if scene.is_cuda:
                close = (scene[:, None] - scene).square().sum(2) < self.radius**2
                graphs.append(close.nonzero().T.flip(0) + start)
            else:
                pairs = torch.from_numpy(cKDTree(scene).query_pairs(self.radius, output_type="ndarray")).T
                graphs.append(torch.cat([pairs, pairs.flip(0), torch.arange(len(scene)).expand(2, -1)], 1) + start)
            start += len(scene)
        return torch.cat(graphs, dim=1)

    def forward(self, positions, types, senders, receivers):
        """The normalised acceleration."""
        now, velocities = positions[:, -1], (positions.diff(dim=1) - self.vel_mean) / self.vel_std
        walls = (torch.cat([now - self.bounds[:, 0], self.bounds[:, 1] - now], 1) / self.radius).clamp(-1, 1)
        offsets = (now[senders] - now[receivers]) / self.radius
        nodes = self.node_encoder(torch.cat([velocities.flatten(1), walls, self.embedding(types)], 1))
        edges = self.edge_encoder(torch.cat([offsets, offsets.norm(dim=1, keepdim=True)], 1))
        for block in self.blocks:
            nodes, edges = block(nodes, edges, senders, receivers)
        return self.decoder(nodes)

    def step(self, positions, types):
        output = self(positions, types, *self.graph(positions[:, -1], [len(types)]))
        return 2 * positions[:, -1] - positions[:, -2] + output * self.acc_std + self.acc_mean

    def loss(self, window, types, counts):
        """Of `window` [particles, 7, dim], whose last frame is the target."""
        moving = types != 3
        walk = torch.randn_like(window[:, 1:6]) * self.noise_std / 5**0.5 * moving[:, None, None]
        noise = functional.pad(walk.cumsum(1).cumsum(1), (0, 0, 1, 0))
        positions, target = window[:, :6] + noise, window[:, 6] + noise[:, -1]
        acceleration = (target - 2 * positions[:, -1] + positions[:, -2] - self.acc_mean) / self.acc_std
        output = self(positions, types, *self.graph(positions[:, -1], counts))
        return ((output - acceleration).square().sum(1) * moving).sum() / moving.sum()
