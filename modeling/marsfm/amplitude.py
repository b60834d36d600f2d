"""The regression that predicts the amplitude of the elastic source."""

import torch
from torch import Tensor, nn

REFERENCE_TEMPERATURE_KELVIN = 300.0


class AmplitudeRegression(nn.Module):
    """A regression of log RMSF on a residue's features and the temperature. It is fitted in closed form."""

    weight: Tensor
    bias: Tensor
    per_kelvin: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(feature_count))
        self.register_buffer("bias", torch.zeros(()))
        self.register_buffer("per_kelvin", torch.zeros(()))

    def forward(self, features: Tensor, temperature_kelvin: float) -> Tensor:
        """Return the Cα RMSF in Å, (residues,), from `features` (residues, feature_count) at `temperature_kelvin`."""
        temperature_term = self.per_kelvin * (temperature_kelvin - REFERENCE_TEMPERATURE_KELVIN)
        return torch.exp(features @ self.weight + self.bias + temperature_term)
