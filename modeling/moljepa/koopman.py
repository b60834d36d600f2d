"""The Koopman operator in continuous time, and the PRST correction that follows each of its blocks."""

import math

import torch
from torch import Tensor, nn

from kinemol.configs.moljepa import MolJEPAConfig


class KoopmanOperator(nn.Module):
    """K(z, τ) = z̄ + exp(Λτ)(z − z̄) + Σ experts.

    The latent contains the real modes, then the real and then the imaginary parts of the complex modes. An expert reads
    a bounded projection of z, and its effect rises from zero and decays with τ. So no rollout can diverge.

    Attributes:
        log_rates: The logarithm of each mode's decay rate in 1/ns, so that all modes decay.
        turns: The rotation of each complex mode, in radians per relaxation time.
        centre: The fixed point z̄ of the linear part.
        gate: The logits of the experts.
        read: The experts' input projections.
        write: The experts' output projections.
        expert_log_rates: The logarithms of the experts' rise and decay rates in 1/ns.
        corrections: The PRST matrices of "round1" and "round2", (2, latent_dim, latent_dim).
        z_mean: The mean training latent, about which the corrections apply.
    """

    corrections: Tensor
    z_mean: Tensor

    def __init__(self, config: MolJEPAConfig) -> None:
        super().__init__()
        self.config = config
        latent_dim = config.latent_dim
        total_rank = config.experts * config.expert_rank
        log_block_ns = math.log(config.block_ns)
        log_rates_per_block = [torch.linspace(-3, 0, config.real_modes), torch.linspace(-1, 3.5, config.complex_modes)]
        self.log_rates = nn.Parameter(torch.cat(log_rates_per_block) - log_block_ns)
        self.turns = nn.Parameter(torch.zeros(config.complex_modes))
        self.centre = nn.Parameter(torch.zeros(latent_dim))
        self.gate = nn.Linear(latent_dim, config.experts)
        self.read = nn.Linear(latent_dim, total_rank)
        self.write = nn.Linear(total_rank, latent_dim, bias=False)
        self.expert_log_rates = nn.Parameter(torch.tensor([[1.0], [-1.0]]).repeat(1, total_rank) - log_block_ns)
        self.register_buffer("corrections", torch.zeros(2, latent_dim, latent_dim))
        self.register_buffer("z_mean", torch.zeros(latent_dim))

    @property
    def timescales_ns(self) -> Tensor:
        """The relaxation times in ns of the real modes, and then of the complex modes."""
        return torch.exp(-self.log_rates.detach())

    def split_modes(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the real and imaginary part of each mode of `z` (..., latent_dim), both (..., modes)."""
        mode_count = self.config.real_modes + self.config.complex_modes
        return z[..., :mode_count], nn.functional.pad(z[..., mode_count:], (self.config.real_modes, 0))

    def compute_eigenvalues(self, tau_ns: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the real and imaginary parts of exp(Λτ), for a lag `tau_ns` that is a number or (batch, 1)."""
        exponents = self.log_rates.exp() * tau_ns
        angles = exponents * nn.functional.pad(self.turns, (self.config.real_modes, 0))
        return torch.exp(-exponents) * angles.cos(), torch.exp(-exponents) * angles.sin()

    def apply_linear_part(self, z: Tensor, tau_ns: Tensor | float) -> Tensor:
        """Advance `z` (..., latent_dim) by `tau_ns`, without the experts."""
        modes = self.split_modes(z - self.centre)
        real, imaginary = multiply_complex(self.compute_eigenvalues(tau_ns), modes)
        return self.centre + torch.cat([real, imaginary[..., self.config.real_modes :]], dim=-1)

    def forward(self, z: Tensor, tau_ns: Tensor | float) -> Tensor:
        """Advance `z` (batch, latent_dim) by `tau_ns`, which is a number or (batch, 1)."""
        rise_rates, decay_rates = self.expert_log_rates.exp()
        gates = self.gate(z).softmax(dim=-1).repeat_interleave(self.config.expert_rank, dim=-1)
        envelope = -torch.expm1(-rise_rates * tau_ns) * torch.exp(-decay_rates * tau_ns)
        return self.apply_linear_part(z, tau_ns) + self.write(gates * torch.tanh(self.read(z)) * envelope)

    def advance_with_correction(self, z: Tensor, block_count: float, correction: Tensor) -> Tensor:
        """Apply z ← K(z, block) + (z − z_mean) Cᵀ `block_count` times, with C = `correction`.

        A final fraction of a block gets that fraction of C.
        """
        whole_block_count, remainder = divmod(round(block_count, 9), 1)
        fractions = [1.0] * int(whole_block_count)
        if remainder > 0:
            fractions.append(remainder)
        for fraction in fractions:
            z = self(z, fraction * self.config.block_ns) + fraction * (z - self.z_mean) @ correction.T
        return z


def multiply_complex(left: tuple[Tensor, Tensor], right: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the elementwise product of `left` and `right`, each given as its real and imaginary part."""
    left_real, left_imaginary = left
    right_real, right_imaginary = right
    real = left_real * right_real - left_imaginary * right_imaginary
    imaginary = left_real * right_imaginary + left_imaginary * right_real
    return real, imaginary
