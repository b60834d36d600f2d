"""MolJEPA-World: its symmetries, time evolution, decoding and heads."""

import numpy as np
import pytest
import torch
from scipy.linalg import expm
from scipy.spatial.transform import Rotation
from support.structures import format_pdb_chain, write_pdb_text

import kinemol
from kinemol import KinemolError, advance, demo_data, load_pretrained, prepare_coords
from kinemol.metrics.forecast_skill import compute_effective_rank
from kinemol.metrics.observables import compute_radius_of_gyration, compute_rmsd
from kinemol.training.moljepa import targets

CHIGNOLIN_SEQUENCE = "YYDPETGTWY"


@pytest.fixture(scope="module")
def model():
    return load_pretrained()


@pytest.fixture(scope="module")
def calpha_xyz(chignolin_trajectory):
    return chignolin_trajectory.xyz[:, chignolin_trajectory.topology.select("name CA")] * 10


@pytest.fixture(scope="module")
def encoder_inputs(model, calpha_xyz):
    return {
        "atom_types": torch.full(calpha_xyz.shape[:2], 6),
        "pos": prepare_coords(calpha_xyz),
        "esm_emb": kinemol.esm_embeddings(model, CHIGNOLIN_SEQUENCE),
        "sim_temp": torch.full((len(calpha_xyz),), 390.0),
    }


@pytest.fixture(scope="module")
def latents(model, encoder_inputs):
    return model.encode(**encoder_inputs)


@pytest.fixture(scope="module")
def decoded_xyz(model, calpha_xyz, latents):
    """Each frame decoded from its latent, with an unrelated frame as the template."""
    templates = prepare_coords(np.roll(calpha_xyz, 700, axis=0))
    return model.generate_3d(None, templates, latents).numpy() * model.coord_scale


def compute_bond_lengths(xyz):
    return np.linalg.norm(np.diff(xyz, axis=1), axis=-1)


def assert_variance_explained(predicted, expected):
    assert (predicted - expected).square().mean() < 0.2 * expected.var(dim=0).mean()


def test_default_config_has_model_card_size():
    model = kinemol.MolJEPAWorld(kinemol.MolJEPAConfig())
    assert model.num_parameters() == pytest.approx(2.32e6, rel=0.03)
    assert model.config.latent_dim == 32


def test_model_card_quickstart(calpha_xyz):
    model = load_pretrained("moljepa-world-small", prst="round1")
    xyz = calpha_xyz[:41]
    atom_types = torch.full((41, 10), 6)
    positions = prepare_coords(xyz)
    embeddings = kinemol.esm_embeddings(model, CHIGNOLIN_SEQUENCE)
    temperatures = torch.full((41,), 390.0)
    z = model.encode(atom_types, positions, atom_mask=torch.ones(41, 10), esm_emb=embeddings, sim_temp=temperatures)
    coords = model.generate_3d(atom_types, positions, z=advance(model, z, frames=120)) * model.coord_scale
    assert z.shape == (41, 32)
    assert model.coord_scale == 8.5
    np.testing.assert_allclose(compute_bond_lengths(coords.numpy()), 3.85, atol=0.2)
    assert np.std(compute_radius_of_gyration(coords.numpy())) < 0.3 * np.std(compute_radius_of_gyration(xyz)) + 0.1


@pytest.mark.parametrize("use_compiled_kernel", [True, False])
def test_latent_is_invariant_to_rigid_motion_and_padding(use_compiled_kernel, tmp_path):
    torch.manual_seed(0)
    model = kinemol.MolJEPAWorld(kinemol.MolJEPAConfig(head_width=32, trained_heads=["forces"])).eval()
    helix = kinemol.read_structure(write_pdb_text(tmp_path, format_pdb_chain())).frames.origin[:26]
    xyz = helix + np.random.default_rng(0).normal(0, 0.3, (2, 26, 3))
    embeddings = torch.randn(2, 30, 480)
    rotation = Rotation.random(rng=1).as_matrix()
    padded_xyz = np.pad(xyz @ rotation + 40, ((0, 0), (0, 4), (0, 0)), constant_values=np.nan)
    mask = torch.arange(30) < torch.tensor([[26], [9]])
    with torch.set_grad_enabled(not use_compiled_kernel):
        batched = model(torch.full((2, 30), 6), prepare_coords(padded_xyz, mask), mask, embeddings, [320, 450])

    def encode_single_frame(index, length, temperature_kelvin):
        positions = prepare_coords(xyz[index, :length])
        return model(
            torch.full((1, length), 6), positions, None, embeddings[None, index, :length], [temperature_kelvin]
        )

    for index, (length, temperature_kelvin) in enumerate([(26, 320), (9, 450)]):
        single = encode_single_frame(index, length, temperature_kelvin)
        torch.testing.assert_close(batched.z[index], single.z[0], atol=2e-4, rtol=0)
        expected_updates = single.coordinate_updates[0] @ torch.tensor(rotation).float()
        torch.testing.assert_close(batched.coordinate_updates[index, :length], expected_updates, atol=5e-4, rtol=0)
    assert not torch.allclose(single.z, encode_single_frame(1, 9, 320).z, atol=1e-2)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("pos", torch.zeros(10, 3)),
        ("atom_mask", torch.ones(1, 9)),
        ("atom_mask", torch.arange(10)[None] > 0),
        ("esm_emb", torch.zeros(10, 480)),
    ],
)
def test_invalid_encoder_input_names_parameter(model, parameter, value):
    inputs = {"atom_types": [[6] * 10], "pos": torch.zeros(1, 10, 3), parameter: value}
    with pytest.raises(KinemolError, match=parameter) as error_info:
        model.encode(**inputs)
    assert error_info.value.parameter == parameter


@torch.no_grad()
def test_linear_part_equals_matrix_exponential(model, latents):
    operator = model.operator
    rates = 1 / operator.timescales_ns.numpy()
    generator = np.diag(-np.append(rates, rates[8:]).astype(float))
    generator[range(20, 32), range(8, 20)] = rates[8:] * operator.turns.numpy()
    generator[range(8, 20), range(20, 32)] = -generator[range(20, 32), range(8, 20)]
    expected = (latents - operator.centre).numpy() @ expm(0.7 * generator).T + operator.centre.numpy()
    actual = operator.apply_linear_part(operator.apply_linear_part(latents, 0.3), 0.4)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_operator_is_approximately_a_semigroup(model, latents):
    one_step = model.advance(latents, 14, prst="none")
    two_steps = model.advance(model.advance(latents, 6, prst="none"), 8, prst="none")
    assert (one_step - two_steps).square().mean() < 0.02 * (one_step - latents).square().mean()


@torch.no_grad()
def test_correction_follows_each_block_and_is_continuous(model, latents):
    operator = model.operator
    expected = latents
    for _ in range(3):
        expected = operator(expected, model.config.block_ns) + (expected - operator.z_mean) @ operator.corrections[1].T
    torch.testing.assert_close(model.advance(latents, 60), expected)
    for frames in (59.999, 60.001):
        torch.testing.assert_close(model.advance(latents, frames), expected, atol=2e-3, rtol=0)


def test_advancing_zero_frames_is_identity(model, latents):
    assert torch.allclose(model.advance(latents, 0), latents, atol=1e-6)


def test_round1_correction_changes_forecast(model, latents):
    corrected = model.advance(latents, 20, prst="round1")
    assert not torch.allclose(corrected, model.advance(latents, 20, prst="none"), atol=1e-3)


def test_unknown_correction_is_rejected():
    with pytest.raises(KinemolError, match=r"prst.*round3"):
        load_pretrained(prst="round3")


@pytest.mark.parametrize(
    ("prst", "block_count"), [("none", 500), ("round1", 500), pytest.param("round2", 10_000, marks=pytest.mark.slow)]
)
def test_rollouts_are_bounded(model, latents, prst, block_count):
    z = 10 * latents[:20]
    for _ in range(block_count):
        z = model.advance(z, 20, prst=prst)
    assert z.abs().max() < latents.abs().max()


def test_latent_has_not_collapsed(latents):
    assert compute_effective_rank(latents.numpy()) > 24
    collapsed_latents = np.outer(np.arange(9.0), np.ones(32))
    assert compute_effective_rank(collapsed_latents) == pytest.approx(1, abs=1e-3)


def test_decoded_frames_have_true_radius_and_bond_lengths(calpha_xyz, decoded_xyz):
    assert np.abs(compute_radius_of_gyration(decoded_xyz) / compute_radius_of_gyration(calpha_xyz) - 1).mean() < 0.03
    assert np.abs(compute_bond_lengths(decoded_xyz) - compute_bond_lengths(calpha_xyz)).mean() < 0.1


def test_decoded_frames_have_true_chirality(calpha_xyz, decoded_xyz):
    is_folded = compute_rmsd(calpha_xyz, kinemol.read_structure(demo_data.STRUCTURE).frames.origin) < 2.5
    frame_pairs = zip(decoded_xyz[is_folded], calpha_xyz[is_folded], strict=True)
    rmsds = np.array([compute_rmsd(np.stack([decoded, -decoded]), reference) for decoded, reference in frame_pairs])
    assert np.mean(rmsds[:, 0] < rmsds[:, 1]) >= 0.99


@torch.no_grad()
def test_electrostatics_head_predicts_held_out_targets(model, calpha_xyz, encoder_inputs):
    charges = targets.get_formal_charges(CHIGNOLIN_SEQUENCE)
    expected = targets.compute_electrostatic_potentials(torch.tensor(calpha_xyz), charges)
    assert_variance_explained(model.electrostatics(**encoder_inputs), expected)


@torch.no_grad()
def test_descriptor_head_predicts_held_out_targets(model, calpha_xyz, latents):
    expected = targets.compute_shape_descriptors(torch.tensor(calpha_xyz))
    assert_variance_explained(model.descriptors(latents, 10), expected)


@torch.no_grad()
def test_force_head_correlates_with_cgschnet(model, calpha_xyz, encoder_inputs):
    mean_forces = kinemol.CGSchNet.from_pretrained("cgschnet-chignolin")(calpha_xyz).forces
    assert np.corrcoef(model.forces(**encoder_inputs).ravel(), mean_forces.ravel())[0, 1] > 0.6


def test_distogram_is_normalized_and_centred_on_true_distance(model, calpha_xyz, latents):
    xyz = torch.tensor(calpha_xyz[:5])
    probabilities = model.distogram(latents[:5], prepare_coords(xyz))
    np.testing.assert_allclose(probabilities.sum(dim=-1), 1, atol=1e-5)
    mean_distances = probabilities @ (torch.arange(64) + 2.5)
    assert (mean_distances[:, 0, 9] - (xyz[:, 0] - xyz[:, 9]).norm(dim=-1)).abs().max() < 2
