"""Train in a loop of your own, on PyTorch Geometric's loader. Then save the model, and load it again.

python examples/own_loop.py DATASET OUTPUT
"""

import sys
from pathlib import Path

import torch
from torch_geometric.loader import DataLoader

import gns_kan
from gns_kan.train import training_loss, training_samples

STEPS = 200

if __name__ == "__main__":
    data = gns_kan.Dataset(sys.argv[1])
    output = Path(sys.argv[2])
    torch.manual_seed(0)
    simulator = gns_kan.new_simulator(data, "small")
    samples = training_samples(simulator, data)
    sampler = torch.utils.data.RandomSampler(samples, num_samples=2 * STEPS)
    optimizer = torch.optim.AdamW(simulator.parameters(), lr=2e-3)

    for step, batch in enumerate(DataLoader(samples, batch_size=2, sampler=sampler), start=1):
        optimizer.zero_grad()
        loss = training_loss(simulator, batch)
        loss.backward()
        optimizer.step()
        print(f"Step {step}: loss {loss.item():.4f}")

    gns_kan.save(simulator, output / "simulator.pt")
    loaded = gns_kan.load(output / "simulator.pt")
    print("Rollout MSE on the test split:", gns_kan.evaluate(loaded, data).summary()["rollout_mse"])
