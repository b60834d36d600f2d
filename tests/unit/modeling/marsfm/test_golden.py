"""The network, flow state and solvers against reference values from the original implementation."""

import dataclasses

import numpy as np
import pytest
import torch

from kinemol.inference.sampling.flow import FlowIntegrator
from kinemol.modeling.marsfm.network import MarsFMConditioning
from kinemol.protein.flow_state import (
    build_identity_flow_state,
    decode_flow_state,
    encode_flow_state,
    normalize_flow_state_torsions,
)
from kinemol.protein.residue_frames import compute_residue_frames, compute_torsions, get_torsion_mask
from kinemol.training.marsfm.objective import collate_conditioning, compute_flow_matching_loss

IS_BONDED_TO_PREVIOUS = np.arange(20) > 0


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(actual), expected, atol=tolerance, rtol=0)


def zero_first_omega(state):
    state = state.copy()
    state[0, 7:9] = 0
    return state


@pytest.fixture
def start(golden_arrays):
    tensors = (torch.tensor(golden_arrays[key])[None] for key in ("start_rot", "start_trans", "cond"))
    return MarsFMConditioning(
        torch.tensor(golden_arrays["aatype"]).long()[None], torch.zeros(1, 20, dtype=torch.long), *tensors
    )


@pytest.mark.parametrize("structure_name", ["start", "target"])
def test_residue_frames_and_torsions(golden_arrays, structure_name):
    frames = compute_residue_frames(golden_arrays[f"{structure_name}_atom14"])
    assert_close(frames.rotation, golden_arrays[f"{structure_name}_rot"])
    assert_close(frames.origin, golden_arrays[f"{structure_name}_trans"])
    torsions = compute_torsions(
        golden_arrays[f"{structure_name}_atom14"], golden_arrays["aatype"], IS_BONDED_TO_PREVIOUS
    )
    assert_close(torsions.reshape(-1, 2)[1:], golden_arrays[f"{structure_name}_torsions"].reshape(-1, 2)[1:])
    assert_close(get_torsion_mask(golden_arrays["aatype"], IS_BONDED_TO_PREVIOUS), golden_arrays["torsion_mask"])


def test_flow_state_encoding(golden_arrays):
    aatype = golden_arrays["aatype"]
    start = compute_residue_frames(golden_arrays["start_atom14"])
    target = golden_arrays["target_atom14"]
    state = encode_flow_state(
        start, compute_residue_frames(target), compute_torsions(target, aatype, IS_BONDED_TO_PREVIOUS)
    )
    assert_close(state, zero_first_omega(golden_arrays["target_state"]))
    assert_close(
        build_identity_flow_state(compute_torsions(golden_arrays["start_atom14"], aatype, IS_BONDED_TO_PREVIOUS)),
        zero_first_omega(golden_arrays["cond"]),
    )


def test_flow_state_decoding_and_chaining(golden_arrays):
    aatype = golden_arrays["aatype"]
    start = compute_residue_frames(golden_arrays["start_atom14"])
    assert_close(
        decode_flow_state(start, golden_arrays["target_state"], aatype), golden_arrays["target_decoded_atom14"]
    )
    assert_close(
        decode_flow_state(start, normalize_flow_state_torsions(golden_arrays["euler_state"]), aatype),
        golden_arrays["euler_atom14_unit_torsions"],
    )
    child = decode_flow_state(start, golden_arrays["euler_state"], aatype)
    assert_close(child, golden_arrays["euler_atom14"])
    assert_close(compute_residue_frames(child).rotation, golden_arrays["next_rot"])
    assert_close(compute_residue_frames(child).origin, golden_arrays["next_trans"])
    assert_close(
        build_identity_flow_state(compute_torsions(child, aatype, IS_BONDED_TO_PREVIOUS)),
        zero_first_omega(golden_arrays["next_cond"]),
    )


@pytest.mark.parametrize("time_index", [0, 1])
@torch.no_grad()
def test_network_stage_outputs(golden_arrays, golden_model, start, time_index):
    network = golden_model.model
    stage_outputs = {}
    stages = {
        "time_embedding": network.t_embedder,
        "trunk0_ipa": network.ipa_layers[0].ipa,
        "trunk0_attention": network.ipa_layers[0].mha_l.attn,
        "trunk0_out": network.ipa_layers[0],
        "trunk_out": network.ipa_layers[-1],
        "main0_residue_attention": network.layers[0].mha_l.attn,
        "main0_frame_attention": network.layers[0].mha_t.attn.out_proj,
        "main0_out": network.layers[0],
        "main_out": network.layers[-1],
        "velocity": golden_model,
    }
    for name, module in stages.items():
        module.register_forward_hook(
            lambda module, inputs, output, name=name: stage_outputs.update({name: output.squeeze()})
        )
    golden_model(
        torch.tensor(golden_arrays["noise"])[None, None],
        torch.tensor(golden_arrays["times"][time_index : time_index + 1]).float(),
        start,
    )
    for name in stages:
        assert_close(stage_outputs[name], golden_arrays[name][time_index])


def test_euler_and_dopri5_solvers(golden_arrays, golden_model, start):
    golden_model.config.solver = "euler"
    golden_model.config.solver_steps = 10
    assert_close(
        FlowIntegrator(golden_model, start)(golden_arrays["noise"][None, None])[0, 0], golden_arrays["euler_state"]
    )
    assert_close(
        FlowIntegrator(golden_model, start, use_reference_solver=True)(golden_arrays["noise"][None, None])[0, 0],
        golden_arrays["dopri5_state"],
        0.03,
    )


@torch.no_grad()
def test_flow_matching_loss(golden_arrays, golden_model, start):
    mask = np.pad(golden_arrays["torsion_mask"].repeat(2, axis=1), ((0, 0), (7, 0)), constant_values=1)
    states = (torch.tensor(golden_arrays[key])[None, None] for key in ("noise", "target_state"))
    assert_close(
        compute_flow_matching_loss(golden_model, start, *states, torch.tensor(mask)[None], torch.tensor([0.25])),
        golden_arrays["loss"],
    )


@torch.no_grad()
def test_velocity_is_independent_of_padding_and_batch(golden_arrays, golden_model, start):
    fields = {field.name: getattr(start, field.name) for field in dataclasses.fields(start)}
    longer_start = MarsFMConditioning(
        **{name: torch.cat([tensor, tensor[:, :4]], dim=1) for name, tensor in fields.items() if tensor is not None}
    )
    states = torch.randn(2, 3, 24, 21, generator=torch.Generator().manual_seed(0))
    states[0, 1, :20] = torch.tensor(golden_arrays["noise"])
    velocity = golden_model(states, torch.tensor([0.25, 0.6]), collate_conditioning([start, longer_start]))
    assert_close(velocity[0, 1, :20], golden_arrays["velocity"][0])
