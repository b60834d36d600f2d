"""Extracting validated, unwrapped protein frames from the chunks of one replica.

The topology's `atom_mask` selects the atoms: all heavy atoms for a `Structure`, and Cα for a `CalphaTrace`.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from kinemol.io.chunks import TrajectoryChunk
from kinemol.protein import periodic_boundaries
from kinemol.protein.residue_constants import CA
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError

_MAX_CALPHA_DISTANCE_ANGSTROM = 12.0  # between bonded residues


def iterate_protein_chunks(
    chunks: Iterable[TrajectoryChunk], structure: Structure, replica_name: str
) -> Iterator[tuple[Array, TrajectoryChunk]]:
    """Yield the result of `extract_protein_frames` for each chunk of a replica, with that chunk.

    Args:
        chunks: The frames of the replica, with all atoms of the file.
        structure: The topology.
        replica_name: The name for error messages.

    Raises:
        KinemolError: If the file lacks an atom of `structure`, has no frames, or has an invalid frame.
    """
    incomplete_residues = np.flatnonzero((structure.atom_mask & (structure.file_atom_indices < 0)).any(axis=1))
    if len(incomplete_residues):
        raise KinemolError(
            f"{structure.name}: {structure.format_residue_label(int(incomplete_residues[0]))} lacks heavy atoms. "
            "A trajectory must have all of them."
        )
    is_empty = True
    for chunk in chunks:
        yield extract_protein_frames(chunk.xyz, chunk.boxes, structure, replica_name), chunk
        is_empty = False
    if is_empty:
        raise KinemolError(f"{replica_name} has no frames.")


def extract_protein_frames(xyz: Array, boxes: Array | None, structure: Structure, replica_name: str) -> Array:
    """Select the atoms of `structure` and unwrap them across the periodic box.

    Args:
        xyz: Coordinates in Å, with shape (frames, file atoms, 3).
        boxes: Cell vectors in Å, with shape (frames, 3, 3), or None.
        structure: The topology.
        replica_name: The name for error messages.

    Returns:
        float32 coordinates in Å, with shape (frames, residues, 14, 3).

    Raises:
        KinemolError: If the atom count differs, a coordinate is not finite, or a chain is broken after unwrapping.
    """
    if xyz.shape[1] != structure.file_atom_count:
        raise KinemolError(
            f"{replica_name} has {xyz.shape[1]} atoms, but {structure.name} has {structure.file_atom_count}."
        )
    atoms = xyz.take(structure.file_atom_indices[structure.atom_mask], axis=1)
    if not np.isfinite(atoms).all():
        raise KinemolError(f"{replica_name} holds coordinates that are not finite.")
    segment_ids = structure.segment_ids[structure.atom_residue_indices]
    atoms = periodic_boundaries.unwrap_coordinates(atoms, segment_ids, boxes, gather_molecules=True)
    frames = structure.to_atom14(atoms.astype(np.float32, copy=False))
    bonded_residues = np.flatnonzero(structure.is_bonded_to_previous)
    calpha_distances = np.linalg.norm(frames[:, bonded_residues, CA] - frames[:, bonded_residues - 1, CA], axis=-1)
    if (calpha_distances > _MAX_CALPHA_DISTANCE_ANGSTROM).any():
        raise KinemolError(
            f"In {replica_name} the chain is broken, and no periodic box accounts for it. "
            f"Check that {structure.name} is its topology, or unwrap the molecule first."
        )
    return frames
