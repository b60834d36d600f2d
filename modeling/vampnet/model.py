"""A VAMPNet (Mardt et al., 2018) on vectorised persistence diagrams, which many proteins can share."""

import torch
from torch import Tensor, nn
from transformers import initialization as init

from kinemol.configs.vampnet import VAMPNetConfig
from kinemol.modeling.layers import build_mlp
from kinemol.modeling.pretrained import KinemolPreTrainedModel


class VAMPNet(KinemolPreTrainedModel):
    """A multilayer perceptron from feature vectors to slow coordinates.

    Attributes:
        centres: The centres of the structure elements that the input must be computed with, (3, n_elements, 2).
        widths: Their widths, (3, n_elements).
        thresholds: Their persistence threshold in each homology dimension, (3,).
        mean: The mean that standardizes the input, (3 × n_elements,).
        scale: The scale that standardizes the input, (3 × n_elements,).
    """

    config: VAMPNetConfig
    main_input_name = "vectors"
    centres: Tensor
    widths: Tensor
    thresholds: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, config: VAMPNetConfig) -> None:
        super().__init__(config)
        input_dim = 3 * config.n_elements
        self.layers = build_mlp([input_dim, *config.hidden_dims, config.n_outputs])
        self.register_buffer("centres", torch.ones(3, config.n_elements, 2))
        self.register_buffer("widths", torch.ones(3, config.n_elements))
        self.register_buffer("thresholds", torch.ones(3))
        self.register_buffer("mean", torch.ones(input_dim))
        self.register_buffer("scale", torch.ones(input_dim))
        self.post_init()

    def forward(self, vectors: Tensor) -> Tensor:
        """Return the slow coordinates, (..., n_outputs), of `vectors` (..., 3 × n_elements)."""
        return self.layers((vectors - self.mean) / self.scale)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            init.xavier_uniform_(module.weight)
            init.zeros_(module.bias)
