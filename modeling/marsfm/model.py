"""MarS-FM as a transformers model."""

import math
import re
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import initialization as init

from kinemol.configs.marsfm import MarsFMConfig
from kinemol.modeling.marsfm import lightning_checkpoint
from kinemol.modeling.marsfm.amplitude import AmplitudeRegression
from kinemol.modeling.marsfm.attention import InvariantPointAttention, RotaryAttention
from kinemol.modeling.marsfm.network import MarsFMConditioning, VelocityNetwork
from kinemol.modeling.pretrained import KinemolPreTrainedModel

_ZERO_INITIALIZED_PATTERN = re.compile(r"ipa\.linear_out|\.layers\.\d+\.adaLN_modulation|emb_to_latent")


class MarsFM(KinemolPreTrainedModel):
    """A flow from a source distribution to conformations of a start structure. Sample it with `kinemol.sample`."""

    config: MarsFMConfig
    main_input_name = "flow_state"
    alternative_file_names = (lightning_checkpoint.LIGHTNING_FILE_NAME,)
    anchor: Tensor | None

    def __init__(self, config: MarsFMConfig) -> None:
        super().__init__(config)
        self.model = VelocityNetwork(config)
        self.amplitude = AmplitudeRegression(config.n_amplitude_features) if config.source == "elastic" else None
        self.register_buffer("anchor", torch.zeros(config.crop, 14, 3) if config.anchored else None)
        self.post_init()

    def forward(self, flow_state: Tensor, flow_times: Tensor, start: MarsFMConditioning) -> Tensor:
        """Return the velocity of the flow, with the shape of `flow_state`.

        Args:
            flow_state: The noisy states, (starts, samples, residues, 21).
            flow_times: The time of each start along the flow, from 0 to 1, (starts,).
            start: The start structures.
        """
        return self.model(flow_state, self.model.compute_context(start, flow_times))

    @classmethod
    def _read_alternative_format(cls, path: Path) -> tuple[MarsFMConfig, dict[str, Tensor]]:
        return lightning_checkpoint.read_lightning_checkpoint(path)

    def _init_weights(self, module: nn.Module) -> None:
        """Initialise `module` as the original implementation does."""
        if isinstance(module, nn.Linear):
            name = next(name for name, submodule in self.named_modules() if submodule is module)
            init.zeros_(module.bias)
            if _ZERO_INITIALIZED_PATTERN.search(name):
                init.zeros_(module.weight)
            elif "t_embedder" in name:
                init.normal_(module.weight, std=0.02)
            else:
                init.xavier_uniform_(module.weight)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight)
        elif isinstance(module, RotaryAttention):
            init.xavier_normal_(module.bias_k)
            init.xavier_normal_(module.bias_v)
        elif isinstance(module, InvariantPointAttention):
            init.constant_(module.head_weights, math.log(math.e - 1))
