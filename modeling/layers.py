"""The multilayer perceptron that several models share."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


def build_mlp(widths: Sequence[int], activation: type[nn.Module] = nn.ELU) -> nn.Sequential:
    """Return linear layers through the channel counts in `widths`, with `activation` after all but the last."""
    layers: list[nn.Module] = []
    for input_width, output_width in pairwise(widths):
        layers += [nn.Linear(input_width, output_width), activation()]
    return nn.Sequential(*layers[:-1])
