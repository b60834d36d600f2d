"""How the elastic source responds to orientation, ligands and other chains."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.structures import (
    HELIX_SEQUENCE,
    format_assembly_remarks,
    format_atom_line,
    format_pdb_chain,
    write_pdb_text,
)

import kinemol
from kinemol.inference.sampling.residue_features import ResidueFeatureExtractor, compute_rms_translation
from kinemol.protein.rmsf import compute_rmsf

CHAIN_LENGTH = len(HELIX_SEQUENCE)
DIMER_TEXT = format_pdb_chain() + format_pdb_chain(chain="B", shift=(10, 0, 0))


def sample_calpha_xyz(path, frame_count, **options):
    ensemble = kinemol.sample(path, frame_count, **options)
    return ensemble.xyz[:, ensemble.topology.select("name CA")] * 10


def extract_features(directory, pdb_text):
    return ResidueFeatureExtractor(kinemol.read_structure(write_pdb_text(directory, pdb_text)))


@pytest.fixture
def monomer_amplitudes(tmp_path):
    return compute_rms_translation(extract_features(tmp_path, format_pdb_chain()).pilot_twists)


def test_ensemble_is_equivariant_to_rigid_motion(chignolin_path):
    structure = kinemol.read_structure(chignolin_path)
    rotation = Rotation.random(rng=1).as_matrix()
    transformed = replace(structure, xyz_angstrom=structure.to_atom14(structure.atoms_angstrom @ rotation.T + 50))
    expected_xyz = kinemol.sample(structure, 8).xyz * 10 @ rotation.T + 50
    actual_xyz = kinemol.sample(transformed, 8).xyz * 10
    assert np.median(np.abs(actual_xyz - expected_xyz).max(axis=(1, 2))) < 0.05


def test_ligand_stiffens_binding_site_unless_apo(tmp_path):
    helix_text = format_pdb_chain("A" * 20)
    cylinder_xyz = [
        (6.5 * np.cos(angle), 6.5 * np.sin(angle), z) for angle in np.arange(0, 6.2, 0.45) for z in range(-16, 0, 3)
    ]
    ligand_text = "".join(
        format_atom_line(f"C{index}", "LIG", "A", 99, xyz, record="HETATM") for index, xyz in enumerate(cylinder_xyz)
    )
    protein_path = write_pdb_text(tmp_path, helix_text, "protein_only.pdb")
    complex_path = write_pdb_text(tmp_path, helix_text + ligand_text)
    holo_rmsf = compute_rmsf(sample_calpha_xyz(complex_path, 100))
    apo_rmsf = compute_rmsf(sample_calpha_xyz(complex_path, 100, apo=True))
    is_in_site = kinemol.read_structure(complex_path).frames.origin[:, 2] < -3
    assert holo_rmsf[is_in_site].mean() < 0.8 * apo_rmsf[is_in_site].mean()
    np.testing.assert_array_equal(apo_rmsf, compute_rmsf(sample_calpha_xyz(protein_path, 100)))


def test_chains_of_one_assembly_are_coupled(tmp_path, monomer_amplitudes):
    features = extract_features(tmp_path, DIMER_TEXT)
    assert len(set(features.elastic_network.component_ids)) == 1
    assert np.median(compute_rms_translation(features.pilot_twists)[:CHAIN_LENGTH] / monomer_amplitudes) < 0.85


def test_crystal_neighbours_are_not_coupled(tmp_path, monomer_amplitudes):
    features = extract_features(tmp_path, format_assembly_remarks(("A", [0]), ("B", [0])) + DIMER_TEXT)
    assert len(set(features.elastic_network.component_ids)) == 2
    amplitudes = compute_rms_translation(features.pilot_twists)[:CHAIN_LENGTH]
    np.testing.assert_allclose(amplitudes, monomer_amplitudes, rtol=0.2)


def test_disconnected_components_do_not_drift(tmp_path):
    path = write_pdb_text(tmp_path, format_pdb_chain() + format_pdb_chain(chain="B", shift=(80, 0, 0)))
    displacements = sample_calpha_xyz(path, 40) - kinemol.read_structure(path).frames.origin
    assert np.linalg.norm(displacements.reshape(40, 2, CHAIN_LENGTH, 3).mean(axis=2), axis=-1).max() < 1.0
