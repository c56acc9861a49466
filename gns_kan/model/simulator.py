"""The learned simulator: recent positions in, next positions out."""

import torch
from torch import Tensor, nn

from gns_kan.data.trajectory import KINEMATIC, PARTICLE_TYPES
from gns_kan.graph import radius_graph
from gns_kan.graph.coarse import CoarseGraph
from gns_kan.graph.radius import exporting, graph_from_pairs
from gns_kan.model.calibration import Calibration
from gns_kan.model.coarse import CoarseLevel
from gns_kan.model.features import Features, PositionScaling
from gns_kan.model.force_law import FittedForces
from gns_kan.model.network import Block, Decoder, Encoder, Latents
from gns_kan.model.settings import Architecture

EMBEDDING_SIZE = 16


class Simulator(nn.Module):
    """A graph network simulator. It scripts as it stands, neighbour search included."""

    __jit_ignored_attributes__ = ("architecture", "calibration")
    known_types: Tensor

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        super().__init__()
        self.architecture, self.calibration = architecture, calibration
        self.dim, self.history = calibration.metadata.dim, architecture.velocities + 1
        self.material_features, self.kinematic_type = calibration.material_features, KINEMATIC
        self.features = Features(architecture, calibration)
        self.embedding_size = EMBEDDING_SIZE
        self.embedding = nn.Embedding(PARTICLE_TYPES, EMBEDDING_SIZE)
        node_width = self.features.node_width + EMBEDDING_SIZE + self.material_features
        self.position_scaling = PositionScaling(calibration.metadata) if architecture.position_input else None
        self.node_encoder = Encoder(architecture, node_width + (self.dim if architecture.position_input else 0))
        self.edge_encoder = Encoder(architecture, self.features.edge_width)
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.blocks))
        self.coarse = (
            CoarseLevel(architecture, self.dim, self.features.edge_width) if architecture.coarse_blocks else None
        )
        self.decoder = Decoder(architecture, self.dim)
        self.fitted_forces = FittedForces(calibration.force_law) if calibration.force_law else None
        known_types = [kind in calibration.particle_types for kind in range(PARTICLE_TYPES)]
        self.register_buffer("known_types", torch.tensor(known_types), persistent=False)
        self.types_in_words = ", ".join(map(str, calibration.particle_types))
        self.features_in_words = ", ".join(calibration.material_names) or "none"

    def forward(
        self,
        positions: Tensor,
        particle_types: Tensor,
        material: Tensor | None = None,
        bounds: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """One step.

        Args:
            positions: [particles, 6, dim], oldest first. Only the last `history` frames are read.
            particle_types: [particles], of the types that training had.
            material: [particles, features] or [particles], if the model was trained with any.
            bounds: [dim, 2], the lower and upper wall of each axis, or infinity for none. By default those of the
                training data.
            batch: [particles], the scene of each particle, to step several at once.

        Returns:
            The next positions [particles, dim]. Kinematic particles (type 3) go on at their last velocity;
            overwrite them where their path is known.
        """
        bounds = self.checked(positions, particle_types, material, bounds)
        graph = radius_graph(positions[:, -1], self.features.radius, batch, self.features.box(bounds))
        return self.on_graph(positions, particle_types, material, bounds, batch, graph)

    @torch.jit.export
    def step_on_pairs(
        self,
        positions: Tensor,
        particle_types: Tensor,
        pairs: Tensor,
        material: Tensor | None = None,
        bounds: Tensor | None = None,
    ) -> Tensor:
        """`forward`, with a solver's neighbour list [2, pairs] in place of the search.

        It may be a half list or a full one. Pairs that are a radius or more apart are dropped.
        """
        bounds = self.checked(positions, particle_types, material, bounds)
        graph = graph_from_pairs(positions[:, -1], self.features.radius, pairs, self.features.box(bounds))
        return self.on_graph(positions, particle_types, material, bounds, None, graph)

    def on_graph(
        self,
        positions: Tensor,
        particle_types: Tensor,
        material: Tensor | None,
        bounds: Tensor,
        batch: Tensor | None,
        graph: Tensor,
    ) -> Tensor:
        """`forward` on exactly the edges [2, edges] given, with no checks."""
        moving, pieces = particle_types != self.kinematic_type, [graph]
        if not exporting():
            pieces = graph.split(1 << (21 if positions.is_cuda else 14), dim=1)
        coarse: CoarseGraph | None = None
        if self.coarse is not None:
            coarse = self.features.coarse_graph(positions[:, -1], moving, bounds, batch)
        output = self.output(positions, particle_types, material, bounds, pieces, coarse)
        return self.features.advance(positions, output, moving, bounds)

    def output(
        self,
        positions: Tensor,
        particle_types: Tensor,
        material: Tensor | None,
        bounds: Tensor,
        graph: list[Tensor],
        coarse: CoarseGraph | None,
    ) -> Tensor:
        """The normalised acceleration on a given graph, which comes as pieces [2, edges] of senders and receivers."""
        if self.coarse is not None and coarse is None:
            raise ValueError("the model has a coarse level, and no coarse graph was given")
        properties = self.properties(particle_types, material)
        masses = self.features.masses(material, particle_types != self.kinematic_type)
        if masses is not None:
            masses = masses.to(properties)
        nodes, edges, senders, receivers, near_wall = self.encode(positions, properties, bounds, graph)
        pushed: Tensor | None = None
        for index, block in enumerate(self.blocks):
            nodes = block(nodes, edges, senders, receivers)
            if self.coarse is not None:  # noqa: SIM102 (TorchScript leaves a branch out only on this exact test)
                if coarse is not None and index == 0:
                    places, links = self.features.coarse(positions, bounds, coarse)
                    nodes, pushed = self.coarse(nodes, coarse, places, links, masses)
        output = self.decoder(Latents(nodes, edges, senders, receivers, near_wall), coarse, masses)
        if self.fitted_forces is not None:
            velocity = self.features.velocity(positions[:, -2:], bounds)[:, 0]
            standard_material = properties[:, self.embedding_size :]
            fitted = self.fitted_forces(positions[:, -1], velocity, particle_types, standard_material)
            output = output + (fitted / self.features.acceleration_std).to(output)
        return output if pushed is None else output + pushed

    def properties(self, particle_types: Tensor, material: Tensor | None) -> Tensor:
        """[particles, width]: the type's embedding, then the standardised material features."""
        embedding = self.embedding(particle_types.long())
        if material is None or self.material_features == 0:
            return embedding
        material = material.reshape(particle_types.shape[0], self.material_features)
        standard = self.features.standard_material(material, particle_types != self.kinematic_type)
        return torch.cat([embedding, standard.to(embedding)], dim=1)

    def encode(self, positions: Tensor, properties: Tensor, bounds: Tensor, graph: list[Tensor]) -> Latents:
        velocity, walls = self.features.velocity(positions, bounds), self.features.walls(positions, bounds)
        edges = [self.edge_encoder(self.features.edges(positions[:, -1], velocity[:, -1], bounds, e)) for e in graph]
        inputs = [self.features.nodes(velocity, walls).to(properties), properties]
        if self.position_scaling is not None:
            inputs.insert(0, self.position_scaling(positions[:, -1]).to(properties))
        nodes = self.node_encoder(torch.cat(inputs, dim=1))
        return Latents(nodes, edges, [e[0] for e in graph], [e[1] for e in graph], self.features.near_wall(walls))

    def checked(
        self, positions: Tensor, particle_types: Tensor, material: Tensor | None, bounds: Tensor | None
    ) -> Tensor:
        """Refuse arguments of `forward` that do not fit, and return the bounds to use."""
        if positions.dim() != 3 or positions.shape[1] < self.history or positions.shape[2] != self.dim:
            raise ValueError(
                f"positions have shape {list(positions.shape)}, "
                f"expected [particles, {self.history} or more frames, {self.dim}]"
            )
        count, types = positions.shape[0], self.embedding.weight.shape[0]
        if count == 0:
            raise ValueError("positions hold no particles")
        if list(particle_types.shape) != [count]:
            raise ValueError(f"particle_types have shape {list(particle_types.shape)}, expected [{count}]")
        whole = particle_types.long().clamp(0, types - 1)
        if not exporting() and bool(((particle_types != whole) | ~self.known_types[whole]).any()):
            raise ValueError(
                f"particle_types must be whole numbers from 0 to {types - 1} that training had: {self.types_in_words}"
            )
        shape = [count, 0]
        if material is not None:
            shape = [material.shape[0], 1] if material.dim() == 1 else list(material.shape)
        if shape != [count, self.material_features]:
            raise ValueError(
                f"material has shape {shape}, expected [{count}, {self.material_features}]; "
                f"the model's features are: {self.features_in_words}"
            )
        if not torch.jit.is_scripting() and bounds is not None:
            bounds = torch.as_tensor(bounds, dtype=positions.dtype)
        bounds = (self.features.bounds if bounds is None else bounds).to(positions)
        if list(bounds.shape) != [self.dim, 2]:
            raise ValueError(f"bounds have shape {list(bounds.shape)}, expected [{self.dim}, 2]")
        return bounds
