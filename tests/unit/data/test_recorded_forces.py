"""Reading coordinates with forces, and mapping all-atom forces to beads."""

import h5py
import mdtraj
import numpy as np
import pytest
from support.force_field_data import simulate_reference_dataset
from support.mdcath import write_mdcath_file

import kinemol
from kinemol import KinemolError, demo_data
from kinemol.data.calpha_dataset import load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_datasets
from kinemol.data.force_mapping import apply_force_map, fit_minimum_variance_force_map

FORCE_UNIT = "kcal/mol/A"
BEAD_INDICES = np.array([0, 3])


def load_dataset(paths, top=demo_data.STRUCTURE, **units):
    return load_calpha_datasets(discover_datasets(paths, top, 390), ArrayUnits(**units))[0]


def test_all_formats_and_units_give_same_data(tmp_path):
    xyz = simulate_reference_dataset().xyz[:300]
    forces = simulate_reference_dataset().forces[:300]
    xyz_nm = xyz / 10
    forces_kj_per_mol_nm = forces * 41.84
    np.savez(tmp_path / "a.npz", Coords=xyz, Forces=forces)
    np.save(tmp_path / "b_coordinates.npy", xyz_nm)
    np.save(tmp_path / "b_forces.npy", forces_kj_per_mol_nm)
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["set/molecule/cg_coords"] = xyz
        file["set/molecule/cg_forces"] = forces_kj_per_mol_nm
    with mdtraj.formats.TRRTrajectoryFile(str(tmp_path / "d.trr"), "w") as file:  # the public `write` takes no forces
        times = np.arange(300, dtype=np.float32)
        boxes = np.zeros((300, 3, 3), np.float32)
        file._write(xyz_nm, times, times.astype(np.int32), boxes, np.zeros_like(times), forces=forces_kj_per_mol_nm)
    calpha_path = tmp_path / "ca.pdb"
    kinemol.simulate(demo_data.STRUCTURE, 1, replicas=1)[0].save(calpha_path)
    datasets = [
        load_dataset([tmp_path / "a.npz"], force="kcal/(mol Å)"),
        load_dataset([tmp_path / "b_forces.npy", tmp_path / "b_coordinates.npy"], force="kJ/mol/nm"),
        load_dataset([tmp_path / "c.h5"], force="KJ/MOL/NM", length="Angstrom"),
        load_dataset([tmp_path / "d.trr"], calpha_path),
        load_dataset([write_mdcath_file(tmp_path / "e.h5", calpha_path, {(390, 0): xyz}, forces=forces)], None),
    ]
    for dataset in datasets:
        np.testing.assert_allclose(dataset.xyz, xyz, atol=1e-4)
        np.testing.assert_allclose(dataset.forces, forces, atol=1e-4)


@pytest.mark.parametrize(
    ("force_unit", "message"),
    [
        (None, "`force_unit`"),
        ("kJ/mol/A", r"imply 9\d K"),
        ("kJ/mol/nm", "38.* Å apart"),
        ("newton", "not a force unit"),
    ],
)
def test_missing_or_wrong_force_unit_raises(tmp_path, force_unit, message):
    reference = simulate_reference_dataset()
    np.savez(tmp_path / "a.npz", coords=reference.xyz, forces=reference.forces)
    with pytest.raises(KinemolError, match=message):
        load_dataset([tmp_path / "a.npz"], force=force_unit)


def test_pickled_array_raises(tmp_path):
    np.savez(tmp_path / "a.npz", coords=np.array([{}]))
    with pytest.raises(KinemolError, match="plain NumPy"):
        load_dataset([tmp_path / "a.npz"], force=FORCE_UNIT)


def test_delta_forces_are_ignored_with_note(tmp_path):
    xyz = simulate_reference_dataset().xyz
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["m/cg_coords"] = xyz
        file["m/cg_delta_forces"] = np.random.default_rng(0).normal(size=xyz.shape)
    dataset = load_dataset([tmp_path / "c.h5"], force=FORCE_UNIT)
    assert not dataset.has_forces
    assert "lack a prior" in dataset.notes[0]


@pytest.fixture
def five_atom_system():
    """Coordinates, forces, and the external force on atom 0.

    Atoms 0 and 3 are beads. A spring joins atom 1 to atom 0, a constraint joins atom 2 to atom 1, and atom 4 diffuses.
    """
    rng = np.random.default_rng(0)
    xyz = np.array([[0, 0, 0], [1.5, 0, 0], [2.5, 0, 0], [0, 3.8, 0], [0, -3, 0]]) + rng.normal(0, 0.05, (4000, 5, 3))
    xyz[:, 2] = xyz[:, 1] + [1, 0, 0]
    xyz[2000:, 4] = 30
    external, spring, constraint = rng.normal(size=(3, 4000, 3)) * np.array([1, 30, 5])[:, None, None]
    forces = np.stack([external + spring, constraint - spring, -constraint, constraint, -external], axis=1)
    return xyz, forces, external


def test_force_map_cancels_internal_forces_and_respects_constraints(five_atom_system):
    xyz, forces, external_force = five_atom_system
    weights = fit_minimum_variance_force_map(xyz, forces, None, BEAD_INDICES)
    np.testing.assert_allclose(weights.toarray()[0], [1, 1, 1, 0, 0], atol=0.01)
    assert weights[0, 1] == weights[0, 2]
    assert np.std(apply_force_map(weights, forces)[:, 0] - external_force) < 0.15


def test_constraint_between_beads_raises(five_atom_system):
    xyz, forces, _ = five_atom_system
    xyz[:, 3] = xyz[:, 0] + [0, 1.5, 0]
    with pytest.raises(KinemolError, match="constrained the backbone"):
        fit_minimum_variance_force_map(xyz, forces, None, BEAD_INDICES)


def test_mapped_all_atom_forces_match_reference_map(shared_data_directory):
    directory = shared_data_directory / "chignolin_md"
    actual = load_dataset([directory / "all_atom_forces.npz"], directory / "all_atoms.pdb", force=FORCE_UNIT).forces
    expected = np.load(directory / "force_map.npy") @ np.load(directory / "all_atom_forces.npz")["forces"]
    assert actual.std() == pytest.approx(expected.std(), rel=0.03)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.97
