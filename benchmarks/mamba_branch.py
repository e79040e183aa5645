"""What a trained MLGTM takes from its Mamba branch: validation scores with a part of it broken.

python benchmarks/mamba_branch.py RUN DATA
"""

import argparse
from copy import deepcopy
from unittest.mock import patch

import torch
from timing import markdown_table
from torch import Tensor, nn

import pcmamba
from pcmamba import ops
from pcmamba.models.file import load_model
from pcmamba.models.mamba import SelectiveSSM
from pcmamba.models.mlgtm import Stage


def without_state(network: nn.Module) -> nn.Module:
    """With C = 0, a scan gives D x alone."""
    network = deepcopy(network)
    for layer in network.modules():
        if isinstance(layer, SelectiveSSM):
            _, _, to_c = layer.x_proj.weight.split(layer.splits)
            to_c.zero_()
    return network


def without_branch(network: nn.Module) -> nn.Module:
    network = deepcopy(network)
    for layer in network.modules():
        if isinstance(layer, Stage):
            layer.mamba = None
    return network


def random_order(points: Tensor) -> Tensor:
    return torch.rand(points.shape[:2]).argsort()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data", help="the prepared set that the run was trained on")
    options = parser.parse_args()
    stored = load_model(options.run)
    network = stored.network.eval()
    val = pcmamba.Dataset(options.data, "val", points=stored.card.handling.points)
    batches = [clouds for clouds, _ in torch.utils.data.DataLoader(val, 32)]

    def answers_of(network: nn.Module) -> Tensor:
        return torch.cat([network(clouds).argmax(1) for clouds in batches])

    answers = {"as trained": answers_of(network)}
    answers["without the scans' state"] = answers_of(without_state(network))
    torch.manual_seed(0)
    with patch.object(ops, "hilbert_order", random_order):
        answers["in a random order"] = answers_of(network)
    answers["without the branch"] = answers_of(without_branch(network))

    rows = []
    for name, given in answers.items():
        accuracy = 100 * (given.numpy() == val.labels).mean()
        rows.append((name, f"{accuracy:.1f}", int((given != answers["as trained"]).sum())))
    print(markdown_table(("Model", "Accuracy, %", "Answers changed"), rows))


if __name__ == "__main__":
    main()
