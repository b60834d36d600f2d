"""Interpreting structure files: chains, gaps, ligands, assemblies and pLDDT."""

import csv

import mdtraj
import numpy as np
import pytest
from conftest import SHARED_DATA_DIRECTORY
from support.structures import (
    HELIX_SEQUENCE,
    format_assembly_remarks,
    format_atom_line,
    format_pdb_chain,
    write_pdb_text,
)

from kinemol import KinemolError, read_structure
from kinemol.data.replicas import ReplicaSet
from kinemol.protein.residue_constants import CA

EXPECTED_PATH = SHARED_DATA_DIRECTORY / "inputs" / "expected.csv"
EXPECTED_ROWS = list(csv.DictReader(EXPECTED_PATH.read_text().splitlines())) if EXPECTED_PATH.exists() else []
ERROR_BY_FILE_NAME = {"1bna.pdb": "no protein", "1lzh.pdb.gz": "only Cα"}
LOW_CONFIDENCE_CHAIN = format_pdb_chain(b=[40] * 4 + [90] * (len(HELIX_SEQUENCE) - 4))


def split_list_cell(cell):
    return [entry for entry in cell.split(";") if entry != "none"]


def get_calpha_angstrom(trajectory):
    return trajectory.xyz[0, trajectory.topology.select("name CA")] * 10


@pytest.fixture(scope="module")
def assembly_path(tmp_path_factory):
    """Assembly 1 is two copies of chain A, 40 Å apart. Assembly 2 is chain B."""
    remarks = format_assembly_remarks(("A", [0, 40]), ("B", [0]))
    text = remarks + format_pdb_chain() + format_pdb_chain(chain="B", shift=(0, 12, 0))
    return write_pdb_text(tmp_path_factory.mktemp("assembly"), text)


@pytest.fixture(scope="module")
def ligand_path(tmp_path_factory):
    """A helix with a bound calcium ion, a water molecule and a distant zinc ion."""
    hetero_lines = [
        format_atom_line("CA", " CA", "A", 100, (5, 0, 0), record="HETATM", element="CA"),
        format_atom_line("O", "HOH", "A", 101, (0, 6, 0), record="HETATM"),
        format_atom_line("ZN", " ZN", "A", 102, (60, 0, 0), record="HETATM", element="ZN"),
    ]
    return write_pdb_text(tmp_path_factory.mktemp("ligand"), format_pdb_chain() + "".join(hetero_lines))


@pytest.mark.parametrize(("file_name", "message"), ERROR_BY_FILE_NAME.items())
def test_real_file_without_backbone_is_rejected(shared_data_directory, file_name, message):
    with pytest.raises(KinemolError, match=message):
        read_structure(shared_data_directory / "inputs" / file_name)


@pytest.mark.parametrize(
    "row", [row for row in EXPECTED_ROWS if row["file"] not in ERROR_BY_FILE_NAME], ids=lambda row: row["file"]
)
def test_real_file_matches_expected_contents(shared_data_directory, row):
    input_directory = shared_data_directory / "inputs"
    structure = read_structure(input_directory / (row["topology"] or row["file"]))
    assert ";".join(structure.sequences.values()) == row["sequence"]
    chain_numbers = (structure.residue_numbers[structure.chain_ids == chain] for chain in structure.chains)
    assert ";".join(f"{numbers[0]}..{numbers[-1]}" for numbers in chain_numbers) == row["residue_ranges"]
    gaps = [
        f"{structure.chain_ids[index]}:{structure.residue_numbers[index - 1]}|{structure.residue_numbers[index]}"
        for index in structure.gap_indices
    ]
    assert gaps == [entry.split()[0] for entry in split_list_cell(row["chain_breaks"])]
    built_atom_notes = " ".join(note for note in structure.notes if note.startswith("Built"))
    for label in split_list_cell(row["incomplete_residues"]):
        assert label in built_atom_notes
    if row["topology"]:
        frames = np.concatenate(list(ReplicaSet(input_directory / row["file"], structure).iterate_all_chunks()))
        assert len(frames) == int(row["models_or_frames"])
        assert np.abs(np.linalg.norm(np.diff(frames[:, :, CA], axis=1), axis=-1) - 3.8).max() < 1


def test_coordinates_match_mdtraj(chignolin_path):
    trajectory = mdtraj.load(chignolin_path)
    for source in (chignolin_path, trajectory):
        np.testing.assert_allclose(read_structure(source).frames.origin, get_calpha_angstrom(trajectory), atol=1e-4)


def test_wrapped_gro_file_is_unwrapped(tmp_path, chignolin_path):
    trajectory = mdtraj.load(chignolin_path)
    expected_xyz = get_calpha_angstrom(trajectory)
    trajectory.unitcell_vectors = 4 * np.eye(3)[None]
    trajectory.xyz = (trajectory.xyz - trajectory.xyz.mean(axis=1)) % 4
    trajectory.save(tmp_path / "wrapped.gro")
    calpha_xyz = read_structure(tmp_path / "wrapped.gro").frames.origin
    np.testing.assert_allclose(calpha_xyz - calpha_xyz[0], expected_xyz - expected_xyz[0], atol=0.02)


def test_missing_residues_form_marked_gap(tmp_path):
    structure = read_structure(write_pdb_text(tmp_path, format_pdb_chain(skip=(10, 11))))
    assert structure.gap_indices.tolist() == [10]
    assert structure.format_residue_ranges(structure.residue_marks == "gap_end") == ["A:10-13"]


def test_irregular_numbering_forms_no_gap(tmp_path):
    text = format_pdb_chain().replace("A  27 ", "A  90 ").replace("A  26 ", "A  25A")
    structure = read_structure(write_pdb_text(tmp_path, text))
    assert len(structure.gap_indices) == 0
    assert [structure.format_residue_label(index) for index in (25, 26)] == ["A:LYS25A", "A:ALA90"]


def test_bound_ligand_is_kept_and_solvent_is_dropped(ligand_path):
    structure = read_structure(ligand_path)
    assert structure.sequence == HELIX_SEQUENCE
    assert [ligand.label for ligand in structure.ligands] == ["A:CA100"]
    for expected_text in ("HOH", "ZN", "Built the missing atoms"):
        assert expected_text in " ".join(structure.notes)


def test_apo_removes_ligands(ligand_path):
    assert read_structure(ligand_path, apo=True).ligands == ()


def test_declared_assemblies_get_distinct_ids(assembly_path):
    assert len(set(read_structure(assembly_path).assembly_ids)) == 2


def test_chain_selection_ignores_case(assembly_path):
    assert read_structure(assembly_path, chains="b").chains == ["B"]


def test_assembly_includes_symmetry_copy(assembly_path):
    original_xyz, copy_xyz = np.split(read_structure(assembly_path, assembly=1).frames.origin, 2)
    np.testing.assert_allclose(copy_xyz - original_xyz, np.tile([40, 0, 0], (len(HELIX_SEQUENCE), 1)), atol=1e-3)


@pytest.mark.parametrize(
    ("parameter", "value", "message"), [("chains", "C", "chains are A, B"), ("assembly", 3, "declares 1, 2")]
)
def test_unknown_selection_lists_valid_values(assembly_path, parameter, value, message):
    with pytest.raises(KinemolError, match=message) as raised:
        read_structure(assembly_path, **{parameter: value})
    assert raised.value.parameter == parameter


def test_predicted_model_has_low_confidence_marks(tmp_path):
    structure = read_structure(write_pdb_text(tmp_path, "TITLE     ALPHAFOLD MODEL\n" + LOW_CONFIDENCE_CHAIN))
    assert structure.format_residue_ranges(structure.residue_marks == "low_confidence") == ["A:1-4"]


def test_experimental_structure_has_no_plddt(tmp_path):
    assert (
        read_structure(write_pdb_text(tmp_path, "EXPDTA    X-RAY DIFFRACTION\n" + LOW_CONFIDENCE_CHAIN)).plddt is None
    )
