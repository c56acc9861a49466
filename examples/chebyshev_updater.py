"""Train a simulator whose updaters are sums of Chebyshev polynomials, in place of splines or MLPs.

python examples/chebyshev_updater.py DATASET OUTPUT
"""

import sys
from pathlib import Path

import torch

import gns_kan

DEGREE = 3


@gns_kan.register_updater("chebyshev")
class Chebyshev(torch.nn.Module):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.coefficients = torch.nn.Linear(n_in * DEGREE, n_out)  # its bias is the term of degree 0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[rows, n_in] -> [rows, n_out]."""
        x = x.tanh()  # the polynomials are meant for [-1, 1]
        terms = [torch.ones_like(x), x]
        while len(terms) <= DEGREE:
            terms.append(2 * x * terms[-1] - terms[-2])
        return self.coefficients(torch.cat(terms[1:], dim=1))


if __name__ == "__main__":
    data = gns_kan.Dataset(sys.argv[1])
    output = Path(sys.argv[2])
    simulator = gns_kan.Trainer(data, output, "small", updater="chebyshev", ntraining_steps=200).fit()
    gns_kan.save(simulator, output / "simulator.pt")
    loaded = gns_kan.load(output / "simulator.pt")  # the file names the updater, which has to be registered
    print("Rollout MSE on the test split:", gns_kan.evaluate(loaded, data).summary()["rollout_mse"])
