"""The radius graph as a simulator: one frame to a step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gns_kan.data.state import Frames, State
from gns_kan.data.trajectory import PARTICLE_TYPES, Trajectory
from gns_kan.graph.building import Graph, build_graph
from gns_kan.graph.coarse import CoarseGraph
from gns_kan.graph.radius import exporting
from gns_kan.model.calibration import Calibration
from gns_kan.model.features import PositionScaling
from gns_kan.model.force_law import FittedForces
from gns_kan.model.radius_graph.coarse import CoarseLevel
from gns_kan.model.radius_graph.features import GraphFeatures
from gns_kan.model.radius_graph.layers import Block, Decoder, Encoder, FieldDecoder, Latents, training_runner
from gns_kan.model.radius_graph.overlap_limit import OverlapLimit
from gns_kan.model.radius_graph.static_friction import StaticFriction
from gns_kan.model.settings import Architecture
from gns_kan.model.simulator import Simulator

if TYPE_CHECKING:
    from gns_kan.data.samples import Samples

EMBEDDING_SIZE = 16


class RadiusGraphSimulator(Simulator):
    """Encodes particles and their pairs, passes messages, and decodes accelerations. It scripts, search included."""

    def __init__(self, architecture: Architecture, calibration: Calibration) -> None:
        features = GraphFeatures(architecture, calibration)
        super().__init__(architecture, calibration, features, history=architecture.velocities + 1)
        self.features: GraphFeatures
        self.replayable = architecture.updater is None  # a user's updater may wait for the GPU, or see the padding
        node_width = features.node_width + EMBEDDING_SIZE + self.material_features
        if architecture.position_input:
            node_width += self.dim
        # Saved optimiser states follow the order of these modules, and seeded runs do too.
        self.embedding = nn.Embedding(PARTICLE_TYPES, EMBEDDING_SIZE)
        self.position_scaling = PositionScaling(calibration.metadata) if architecture.position_input else None
        self.node_encoder = Encoder(architecture, node_width)
        self.edge_encoder = Encoder(architecture, features.edge_width)
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.blocks))
        self.coarse = CoarseLevel(architecture, self.dim, features.edge_width) if architecture.coarse_blocks else None
        self.decoder = Decoder(architecture, self.dim)
        self.fitted_forces = FittedForces(calibration.force_law) if calibration.force_law else None
        self.field_decoders = nn.ModuleDict(  # a bare name could be one of a module's own attributes
            {f"of_{field.name}": FieldDecoder(architecture, field) for field in self.predicted_fields}
        )
        can_rest = architecture.static_friction and calibration.known_gravity
        self.static_friction = StaticFriction(architecture, calibration) if can_rest else None
        self.overlap_limit = OverlapLimit(calibration) if architecture.overlap_limit and calibration.grains else None

    def step(self, state: State, bounds: Tensor, pairs: Tensor | None = None) -> Frames:
        """With `pairs` [2, pairs], a solver's neighbour list takes the place of the search."""
        return self.step_on_graph(state, bounds, self.graph(state, bounds, pairs))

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
        state = self.checked_state(positions, particle_types, material, None)
        return self.step(state, self.checked_bounds(bounds, positions), pairs)["positions"][0]

    def samples(self, trajectories: Sequence[Trajectory], noise_std: float) -> "Samples":
        from gns_kan.data.samples import Samples  # PyTorch Geometric takes long to import

        metadata = self.calibration.metadata
        coarse = self.coarse is not None
        return Samples(trajectories, metadata, self.history, noise_std, coarse, search=self.neighbour_search)

    def training_outputs(self, batch: State, bounds: Tensor, checkpoint: bool = False) -> dict[str, Tensor]:
        coarse = None
        if self.coarse is not None:
            if "cluster" not in batch:
                raise ValueError("the model has a coarse level, and the samples have no coarse graph")
            coarse = CoarseGraph(batch["cluster"], batch["cluster_sizes"], batch["coarse_edge_index"])
        runner = training_runner(self.device, checkpoint)
        outputs, kept = self.outputs(batch, bounds, [batch["edge_index"]], coarse, runner)
        if kept is not None:
            velocity = self.features.latest_velocity(batch["positions"], bounds)
            new_velocity = kept * self.features.accelerated(velocity, outputs["acceleration"])
            outputs["acceleration"] = self.features.normalise(new_velocity - velocity).to(kept)
        return outputs

    def graph(self, state: State, bounds: Tensor, pairs: Tensor | None = None) -> Graph:
        points = state["positions"][:, -1]
        moving = state["particle_types"] != self.kinematic_type
        grid_points: Tensor | None = None
        if self.coarse is not None:
            grid_points = self.features.grid_points(points, bounds)
        radius = self.features.radius
        box = self.features.box(bounds)
        return build_graph(points, radius, moving, state.get("batch"), box, grid_points, self.neighbour_search, pairs)

    def step_on_graph(
        self, state: State, bounds: Tensor, graph: Graph, runner: Any = None, refresh_halo: Any = None
    ) -> Frames:
        """`step` on exactly the given graph. See `Block.forward` for `runner`, and `OverlapLimit` for the last."""
        positions = state["positions"]
        moving = state["particle_types"] != self.kinematic_type
        pieces = [graph.edges]
        if not exporting() and not torch.is_grad_enabled():  # gradients need all edges' values anyway
            pieces = graph.edges.split(1 << (21 if positions.is_cuda else 14), dim=1)
        outputs, kept = self.outputs(state, bounds, pieces, graph.coarse, runner)
        acceleration = outputs.pop("acceleration")
        points = self.features.advance(positions, acceleration, moving, bounds, kept)
        if self.overlap_limit is not None:
            material = state["material"]
            masses = self.features.masses(material, moving)
            mobility = moving.to(points) if masses is None else moving / masses[:, 0].to(points)
            limits = self.features.wall_limits(bounds)
            box = self.features.box(bounds)
            start = positions[:, -1]
            points = self.overlap_limit(start, points, material, mobility, graph.edges, limits, box, refresh_halo)
            points = self.features.wrapped(points, bounds).contiguous()
        frames = {"positions": points[None]}
        for name, standard in outputs.items():
            frames[name] = self.features.field_in_units(name, standard, moving).to(positions)[None]
        return frames

    def outputs(
        self, state: State, bounds: Tensor, pieces: list[Tensor], coarse: CoarseGraph | None, runner: Any = None
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """The normalised `acceleration` and each standardised field. The edges come in `pieces` [2, edges].

        With static friction, also the share [particles, 1] of the new velocity that it leaves.
        """
        positions = state["positions"]
        moving = state["particle_types"] != self.kinematic_type
        embedding = self.embedding(state["particle_types"])
        material = self.features.standard_material(state["material"], moving).to(embedding)
        masses = self.features.masses(state["material"], moving)
        if masses is not None:
            masses = masses.to(embedding)

        nodes, edges, senders, receivers, near_wall = self._encode(positions, embedding, material, bounds, pieces)
        coarse_acceleration: Tensor | None = None
        for index, block in enumerate(self.blocks):
            nodes = block(nodes, edges, senders, receivers, runner)
            if self.coarse is not None:  # noqa: SIM102 (TorchScript leaves a branch out only on this exact test)
                if coarse is not None and index == 0:
                    offsets, edge_features = self.features.clusters(positions, bounds, coarse)
                    nodes, coarse_acceleration = self.coarse(nodes, coarse, offsets, edge_features, masses, runner)

        acceleration = self.decoder(Latents(nodes, edges, senders, receivers, near_wall), coarse, masses)
        if coarse_acceleration is not None:
            acceleration = acceleration + coarse_acceleration
        contact = acceleration * self.features.acceleration_std.to(acceleration)
        velocity = self.features.latest_velocity(positions, bounds)
        if self.fitted_forces is not None:
            fitted = self.fitted_forces(positions[:, -1], velocity, state["particle_types"], material)
            acceleration = acceleration + (fitted / self.features.acceleration_std).to(acceleration)
        kept: Tensor | None = None
        if self.static_friction is not None:
            kept = self.static_friction(nodes, contact, self.features.accelerated(velocity, acceleration))
        outputs = {"acceleration": acceleration}
        for decoder in self.field_decoders.values():
            outputs[decoder.name] = decoder(nodes)  # type: ignore[index]
        return outputs, kept

    def _encode(
        self, positions: Tensor, embedding: Tensor, material: Tensor, bounds: Tensor, pieces: list[Tensor]
    ) -> Latents:
        points = positions[:, -1].contiguous()  # once, and not for each piece
        velocity = self.features.velocity(positions, bounds)
        latest = velocity[:, -1].contiguous()
        walls = self.features.walls(positions, bounds)
        edges = [self.edge_encoder(self.features.edges(points, latest, bounds, piece)) for piece in pieces]
        inputs = [self.features.nodes(velocity, walls).to(embedding), embedding, material]
        if self.position_scaling is not None:
            inputs.insert(0, self.position_scaling(points).to(embedding))
        nodes = self.node_encoder(torch.cat(inputs, dim=1))
        senders = [piece[0] for piece in pieces]
        receivers = [piece[1] for piece in pieces]
        return Latents(nodes, edges, senders, receivers, self.features.near_wall(walls))
