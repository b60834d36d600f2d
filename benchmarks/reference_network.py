"""An unoptimized MarS-FM velocity network: the speed baseline, and an independent check of kinemol's outputs.

As in the original, every sample runs its own trunk, attention maps are materialised, and all tensors are float32.
"""

import math

import torch
from torch.nn import functional

from kinemol import MarsFM
from kinemol.modeling.marsfm.network import MarsFMConditioning


class UnoptimizedMarsFM:
    """Evaluates the weights of `model`. In each method, `name` is the prefix of a layer's tensors."""

    def __init__(self, model: MarsFM):
        self.config = model.config
        self.weights = model.model.state_dict()

    def apply_linear(self, name, inputs):
        return functional.linear(inputs, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def compute_modulation(self, name, time_embedding):
        """Return the adaLN parameters: a shift, a scale and a gate for each sublayer."""
        parameters = self.apply_linear(f"{name}.adaLN_modulation.1", functional.silu(time_embedding))
        return parameters[:, None].split(self.config.embed_dim, -1)

    def modulate(self, hidden, shift, scale):
        return functional.layer_norm(hidden, hidden.shape[-1:], eps=1e-6) * (1 + scale) + shift

    def apply_feed_forward(self, name, hidden):
        return self.apply_linear(f"{name}.fc2", functional.gelu(self.apply_linear(f"{name}.fc1", hidden)))

    def apply_attention(self, name, hidden):
        name = f"{name}.attn"

        def split_heads(tensor):
            return tensor.unflatten(-1, (self.config.mha_heads, -1)).transpose(1, 2)

        def apply_rotary_embedding(tensor):
            angles = torch.arange(tensor.shape[2])[:, None] * self.weights[f"{name}.rot_emb.inv_freq"]
            real, imaginary = tensor.chunk(2, dim=-1)
            return torch.cat(
                [real * angles.cos() - imaginary * angles.sin(), imaginary * angles.cos() + real * angles.sin()], dim=-1
            )

        query, key, value = (self.apply_linear(f"{name}.{letter}_proj", hidden) for letter in "qkv")
        key = torch.cat([key, self.weights[f"{name}.bias_k"].expand(len(hidden), -1, -1)], dim=1)
        value = torch.cat([value, self.weights[f"{name}.bias_v"].expand(len(hidden), -1, -1)], dim=1)
        query, key, value = map(split_heads, (query, key, value))
        logits = apply_rotary_embedding(query) / math.sqrt(query.shape[-1]) @ apply_rotary_embedding(key).mT
        return self.apply_linear(f"{name}.out_proj", (logits.softmax(dim=-1) @ value).transpose(1, 2).flatten(-2))

    def apply_invariant_point_attention(self, name, hidden, rotation, origin):
        head_count = self.config.ipa_heads
        head_dim = self.config.ipa_head_dim
        point_count = self.config.ipa_qk

        def project_global_points(projection_name):
            local_points = self.apply_linear(f"{name}.{projection_name}", hidden).unflatten(-1, (3, head_count, -1))
            return torch.einsum("lij,bljgp->blgpi", rotation, local_points) + origin[:, None, None]

        query = self.apply_linear(f"{name}.linear_q", hidden).unflatten(-1, (head_count, head_dim))
        key, value = self.apply_linear(f"{name}.linear_kv", hidden).unflatten(-1, (head_count, -1)).chunk(2, dim=-1)
        query_points = project_global_points("linear_q_points")
        key_value_points = project_global_points("linear_kv_points")
        key_points = key_value_points[:, :, :, :point_count]
        value_points = key_value_points[:, :, :, point_count:]
        head_weights = functional.softplus(self.weights[f"{name}.head_weights"]) * math.sqrt(2 / (27 * point_count))
        squared_distances = (query_points[:, :, None] - key_points[:, None]).square().sum(dim=(-1, -2))
        scalar_logits = torch.einsum("bigc,bjgc->bijg", query, key) / math.sqrt(3 * head_dim)
        attention = (scalar_logits - head_weights / 2 * squared_distances).softmax(dim=2)
        scalar_outputs = torch.einsum("bijg,bjgc->bigc", attention, value).flatten(-2)
        point_offsets = torch.einsum("bijg,bjgpx->bigpx", attention, value_points) - origin[:, None, None]
        point_outputs = torch.einsum("lxy,blgpx->blygp", rotation, point_offsets)
        point_norms = (point_outputs.square().sum(dim=2) + 1e-8).sqrt()
        outputs = torch.cat([scalar_outputs, point_outputs.flatten(2), point_norms.flatten(2)], dim=-1)
        return self.apply_linear(f"{name}.linear_out", outputs)

    def run_trunk(self, time_embedding, conditioning: MarsFMConditioning):
        hidden = self.weights["aatype_to_emb.weight"][conditioning.aatype].expand(len(time_embedding), -1, -1)
        for layer_index in range(self.config.num_layers):
            name = f"ipa_layers.{layer_index}"
            modulation = self.compute_modulation(name, time_embedding)
            normalized = functional.layer_norm(
                hidden,
                hidden.shape[-1:],
                self.weights[f"{name}.ipa_norm.weight"],
                self.weights[f"{name}.ipa_norm.bias"],
            )
            hidden = hidden + self.apply_invariant_point_attention(
                f"{name}.ipa", normalized, conditioning.rotation[0], conditioning.origin[0]
            )
            attended = self.apply_attention(f"{name}.mha_l", self.modulate(hidden, *modulation[:2]))
            hidden = hidden + modulation[2] * attended
            hidden = hidden + modulation[5] * self.apply_feed_forward(name, self.modulate(hidden, *modulation[3:5]))
        return hidden

    @torch.no_grad()
    def __call__(self, flow_states, flow_time, conditioning: MarsFMConditioning):
        """Return the velocity of `flow_states`, with shape (sample_count, residue_count, 21), for one start frame."""
        angles = (100 * flow_time * 10000 ** (-torch.arange(128) / 128)).expand(len(flow_states), -1)
        time_embedding = self.apply_linear("t_embedder.mlp.0", torch.cat([angles.cos(), angles.sin()], dim=-1))
        time_embedding = self.apply_linear("t_embedder.mlp.2", functional.silu(time_embedding))
        hidden = (
            self.apply_linear("latent_to_emb", flow_states)
            + self.apply_linear("cond_to_emb", conditioning.start_flow_state)
            + self.weights["mask_to_emb.weight"][1]
            + self.run_trunk(time_embedding, conditioning)
        )
        for layer_index in range(self.config.num_layers):
            name = f"layers.{layer_index}"
            modulation = self.compute_modulation(name, time_embedding)
            attended = self.apply_attention(f"{name}.mha_l", self.modulate(hidden, *modulation[:2]))
            hidden = hidden + modulation[2] * attended
            time_sequences = self.modulate(hidden, *modulation[3:5]).flatten(0, 1)[:, None]
            hidden = hidden + modulation[5] * self.apply_attention(f"{name}.mha_t", time_sequences).view_as(hidden)
            hidden = hidden + modulation[8] * self.apply_feed_forward(name, self.modulate(hidden, *modulation[6:8]))
        modulation = self.compute_modulation("emb_to_latent", time_embedding)
        return self.apply_linear("emb_to_latent.linear", self.modulate(hidden, *modulation))
