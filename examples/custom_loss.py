"""Train with a loss of your own, and write each step's loss to a table with a callback.

python examples/custom_loss.py DATASET OUTPUT, or torchrun --nproc_per_node 2 examples/custom_loss.py DATASET OUTPUT
"""

import sys
from pathlib import Path

import torch

import gns_kan


def log_cauchy(prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Both are normalised accelerations [moving particles, dim]. Large errors count only by their logarithm."""
    return (prediction - target).square().sum(dim=1).log1p().mean()


class LossTable(gns_kan.Callback):
    def on_step(self, trainer: gns_kan.Trainer, step: int, loss: float) -> None:
        if trainer.is_leader:  # callbacks run on every rank
            with (trainer.model_path / "losses.csv").open("a") as table:
                print(step, loss, sep=",", file=table)


if __name__ == "__main__":
    data = gns_kan.Dataset(sys.argv[1])
    output = Path(sys.argv[2])
    trainer = gns_kan.Trainer(data, output, "small", loss=log_cauchy, callbacks=[LossTable()], ntraining_steps=200)
    simulator = trainer.fit()
    if trainer.is_leader:
        gns_kan.save(simulator, output / "simulator.pt")
        print("Rollout MSE on the test split:", gns_kan.evaluate(simulator, data).summary()["rollout_mse"])
