"""Parsing a file, a PDB id or an mdtraj trajectory into a gemmi structure, without interpreting it."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gemmi
import mdtraj
import numpy as np

from kinemol.io import mdcath
from kinemol.io.downloads import PDB_ID_PATTERN, download_pdb_entry
from kinemol.io.file_formats import CIF_BLOCK_PATTERN, TRAJECTORY_SUFFIXES
from kinemol.io.text_files import read_text_file
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError
from kinemol.utils.file_names import format_file_name

_ATOM_LINE_PATTERN = re.compile(r"^(?:ATOM|HETATM).*", re.MULTILINE)
_COORDINATE_PATTERN = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+) *")
_PREDICTOR_PATTERN = re.compile(r"alphafold|colabfold|esmfold|openfold|boltz|plddt", re.IGNORECASE)
_COORDINATE_COLUMNS = (slice(30, 38), slice(38, 46), slice(46, 54))


@dataclass(frozen=True)
class ParsedStructureFile:
    """The uninterpreted contents of a structure file.

    Attributes:
        name: The file name for messages.
        models: The atoms and the header.
        boxes_angstrom: The (3, 3) cell vectors of each model, one per row, or None.
        model_count: The number of models or frames in the file.
        is_simulation: Whether the box is a simulation's periodic box, and not a crystal's unit cell.
        mentions_predictor: Whether the text names a structure predictor or pLDDT.
        trajectory: All frames of a GRO file or an mdtraj trajectory, for which `models` holds only the first.
    """

    name: str
    models: gemmi.Structure
    boxes_angstrom: list[Array | None]
    model_count: int
    is_simulation: bool = False
    mentions_predictor: bool = False
    trajectory: mdtraj.Trajectory | None = None


def parse_structure_file(source: str | os.PathLike[str] | mdtraj.Trajectory) -> ParsedStructureFile:
    """Parse `source`: a PDB, mmCIF or GRO file (gzipped or not), an mdCATH file, a PDB id or an mdtraj trajectory.

    Raises:
        KinemolError: If the file is missing, empty, truncated or malformed, or has no atom names.
    """
    if isinstance(source, mdtraj.Trajectory):
        return _convert_mdtraj_trajectory(source, "trajectory")
    path = Path(source).expanduser()
    if not path.is_file() and PDB_ID_PATTERN.fullmatch(str(source)):
        path = download_pdb_entry(str(source).lower())
    if not path.is_file():
        raise KinemolError(f"{path} is not a file.", "Give a PDB, mmCIF or GRO file, or a PDB id such as 1UBQ.")
    name = format_file_name(path)
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in TRAJECTORY_SUFFIXES:
        raise KinemolError(f"{path.name} is a trajectory and names no atoms.", "Give a PDB, mmCIF or GRO file.")
    if suffix in mdcath.HDF5_SUFFIXES:
        return ParsedStructureFile(name, _parse_pdb_text(mdcath.read_topology_text(path)), [None], 1)
    text = read_text_file(path)
    if suffix == ".gro":
        return _parse_gro_text(text, name)
    try:
        if CIF_BLOCK_PATTERN.search(text):
            models = gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
        else:
            _validate_pdb_ending(text, name)
            _validate_pdb_coordinates(text, name)
            models = _parse_pdb_text(text)
    except KinemolError:
        raise
    except (RuntimeError, ValueError) as error:
        raise KinemolError(f"{path.name} is truncated or damaged: {' '.join(str(error).split())}") from error
    boxes = _parse_model_boxes(text, models)
    mentions_predictor = bool(_PREDICTOR_PATTERN.search(text))
    return ParsedStructureFile(name, models, boxes, len(models), mentions_predictor=mentions_predictor)


def _parse_model_boxes(text: str, models: gemmi.Structure) -> list[Array | None]:
    cell_lines = re.findall(r"^CRYST1.*", text, re.MULTILINE)
    if len(cell_lines) == len(models) > 1:  # a simulation's box varies between models, and gemmi keeps only one
        return [_get_cell_vectors(gemmi.read_pdb_string(line).cell) for line in cell_lines]
    return [_get_cell_vectors(models.cell)] * max(1, len(models))


def _get_cell_vectors(cell: gemmi.UnitCell) -> Array | None:
    return np.array(cell.orth.mat.tolist()).T if cell.is_crystal() else None


def _validate_pdb_ending(text: str, file_name: str) -> None:
    """Reject a truncated file, which gemmi reads as a shorter one."""
    lines = text.rstrip().splitlines()
    if len(lines) < 2 or not lines[-1].startswith(("ATOM", "HETATM", "ANISOU")):
        return
    requires_end_record = re.search(r"^(HEADER|SEQRES|MODEL) ", text, re.MULTILINE)
    ends_within_line = not text.endswith("\n") and len(lines[-1]) < len(lines[-2].rstrip()) - 2
    if requires_end_record or ends_within_line or len(lines[-1]) < _COORDINATE_COLUMNS[-1].stop:
        raise KinemolError(
            f"{file_name} is truncated: it ends within its atom records.",
            "Copy it again or, if it is complete, add an END line.",
        )


def _validate_pdb_coordinates(text: str, file_name: str) -> None:
    """Reject a malformed coordinate, which gemmi reads as zero."""
    for match in _ATOM_LINE_PATTERN.finditer(text):
        line = match[0]
        if not all(_COORDINATE_PATTERN.fullmatch(line[columns]) for columns in _COORDINATE_COLUMNS):
            line_number = text.count("\n", 0, match.start()) + 1
            raise KinemolError(
                f"{file_name}, line {line_number}: columns 31 to 54 must hold three finite coordinates, "
                f"got {line[30:54].strip()!r}."
            )


def _parse_pdb_text(text: str) -> gemmi.Structure:
    # Columns 79 and 80 hold the charge, which is unused, and which old files fill with a line number.
    return gemmi.read_pdb_string(text, max_line_length=78, split_chain_on_ter=True)


def _parse_gro_text(text: str, file_name: str) -> ParsedStructureFile:
    with tempfile.TemporaryDirectory() as directory:
        ascii_copy = Path(directory, "structure.gro")
        ascii_copy.write_text(text.rstrip() + "\n", encoding="ascii", errors="replace")
        try:
            trajectory = mdtraj.load(ascii_copy)
        except Exception as error:  # mdtraj raises a bare Exception for a malformed line
            reason = " ".join(str(error).split())[:200]
            raise KinemolError(f"{file_name} is truncated, or holds a line that is not GRO: {reason}") from error
    return _convert_mdtraj_trajectory(trajectory, file_name)


def _convert_mdtraj_trajectory(trajectory: mdtraj.Trajectory, name: str) -> ParsedStructureFile:
    if trajectory.topology is None or trajectory.n_frames == 0:
        raise KinemolError(f"The {name} has no topology or no frame.")
    positions = iter((trajectory.xyz[0].astype(np.float64) * 10).tolist())
    model = gemmi.Model(1)
    for source_chain in trajectory.topology.chains:
        chain = gemmi.Chain((source_chain.chain_id or "").strip())
        for source_residue in source_chain.residues:
            residue = gemmi.Residue()
            residue.name = source_residue.name
            residue.seqid = gemmi.SeqId(int(source_residue.resSeq), " ")
            for source_atom in source_residue.atoms:
                atom = gemmi.Atom()
                atom.name = source_atom.name
                atom.pos = gemmi.Position(*next(positions))
                atom.b_iso = 0.0
                atom.element = gemmi.Element(source_atom.element.symbol if source_atom.element else "X")
                residue.add_atom(atom)
            chain.add_residue(residue)
        model.add_chain(chain)
    models = gemmi.Structure()
    models.add_model(model)
    box = None if trajectory.unitcell_vectors is None else trajectory.unitcell_vectors[0] * 10.0
    return ParsedStructureFile(name, models, [box], trajectory.n_frames, is_simulation=True, trajectory=trajectory)
