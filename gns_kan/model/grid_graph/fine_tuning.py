"""Taking a trained grid graph's weights into one with other inputs, such as new particle types."""

from torch import Tensor

from gns_kan.model.grid_graph.simulator import GridGraphSimulator


def rearranged_weights(source: GridGraphSimulator, target: GridGraphSimulator) -> dict[str, Tensor]:
    """The state dict of `source`, with each input where `target` has it. Its new inputs start with no effect."""
    old = source.features
    new = target.features
    shared = [name for name in new.channels if name in old.channels]
    old_rows = [old.channels.index(name) for name in shared]
    new_rows = [new.channels.index(name) for name in shared]
    weights = source.state_dict()
    # These weights have rows for so many latents, then for the inputs several times over, and then the bias.
    for name, latents in {"processor.enter.first": 0, "decoder.first": source.architecture.latent_size}.items():
        weight = weights[name]
        inputs = weight[latents:-1].unflatten(0, (-1, old.width))
        weights[name] = weight.new_zeros(latents + len(inputs) * new.width + 1, weight.shape[1])
        weights[name][:latents] = weight[:latents]
        weights[name][latents:-1].unflatten(0, (-1, new.width))[:, new_rows] = inputs[:, old_rows]
        weights[name][-1] = weight[-1]
    return weights
