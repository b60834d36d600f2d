"""The data of the 3D viewer. Names from users' files appear only as JSON labels, and never in the PDB text."""

import base64
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from kinemol.evaluation.ensemble_summary import EnsembleSummary
from kinemol.protein import residue_constants
from kinemol.protein.partial_structure import CalphaTrace
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array

_MAX_SIDE_CHAIN_RESIDUE_COUNT = 30  # larger proteins are drawn without side chains
_MAX_TOTAL_ATOM_COUNT = 100_000  # summed over frames
_MIN_FRAME_LIMIT = 10  # however many atoms a frame has
_MAX_QUANTIZED_COORDINATE = 32_000  # fits in int16


class ViewerScene(TypedDict):
    """The JSON object that the script in viewer.html reads.

    Attributes:
        pdb: The first frame in PDB format.
        frames: Base64 of little-endian int16 coordinates with shape (frames, atoms, 3).
        angstrom_per_unit: The scale of those coordinates.
        frame_labels: The label of each frame.
        residue_indices: The residue of each atom.
        residue_labels: The label of each residue.
        rmsf: The RMSF of each residue in Å.
        rmsf_range: The two ends of the colour scale in Å.
        bonds: The pairs of bonded beads in a Cα trace, or None for heavy atoms.
        show_side_chains: Whether side chains are drawn as sticks.
        caption: The text under the viewer.
    """

    pdb: str
    frames: str
    angstrom_per_unit: float
    frame_labels: list[str]
    residue_indices: list[int]
    residue_labels: list[str]
    rmsf: list[float]
    rmsf_range: list[float]
    bonds: list[list[int]] | None
    show_side_chains: bool
    caption: str


def build_viewer_scene(
    summary: EnsembleSummary, caption: str, frame_labels: Sequence[str] | None = None
) -> ViewerScene:
    """Return the scene of `summary.viewer_frames`. Without `frame_labels`, the frames are numbered."""
    structure = summary.structure
    show_side_chains = len(structure) <= _MAX_SIDE_CHAIN_RESIDUE_COUNT
    residue_indices, atom_slots = np.nonzero(structure.atom_mask)
    is_drawn = (atom_slots <= residue_constants.O) | show_side_chains
    residue_indices = residue_indices[is_drawn]
    atom_slots = atom_slots[is_drawn]
    max_frame_count = max(_MIN_FRAME_LIMIT, _MAX_TOTAL_ATOM_COUNT // is_drawn.sum())
    frames = _align_to_principal_axes(summary.viewer_frames[:max_frame_count][:, is_drawn])
    if not frame_labels:
        frame_labels = [f"Frame {index + 1} of {len(frames)}" for index in range(len(frames))]
    angstrom_per_unit = max(float(np.abs(frames).max()), 1) / _MAX_QUANTIZED_COORDINATE
    quantized_frames = (frames / angstrom_per_unit).round().astype("<i2")
    min_rmsf, max_rmsf = np.percentile(summary.rmsf_angstrom, [0, 95]).tolist()
    return ViewerScene(
        pdb=_format_pdb_text(structure, residue_indices, atom_slots, frames[0]),
        frames=base64.b64encode(quantized_frames.tobytes()).decode(),
        angstrom_per_unit=angstrom_per_unit,
        frame_labels=list(frame_labels[: len(frames)]),
        residue_indices=residue_indices.tolist(),
        residue_labels=[structure.format_residue_label(index) for index in range(len(structure))],
        rmsf=summary.rmsf_angstrom.round(2).tolist(),
        rmsf_range=[round(min_rmsf, 2), round(max(max_rmsf, min_rmsf + 0.01), 2)],
        bonds=structure.bond_indices.tolist() if isinstance(structure, CalphaTrace) else None,
        show_side_chains=show_side_chains,
        caption=caption,
    )


def _align_to_principal_axes(frames: Array) -> Array:
    """Centre and rotate `frames` (frames, atoms, 3) so that the longest axis of the first one is horizontal."""
    centred_frames = frames - frames[0].mean(axis=0)
    principal_axes = np.linalg.eigh(centred_frames[0].T @ centred_frames[0])[1][:, ::-1]
    rotation = principal_axes * np.linalg.det(principal_axes)  # a reflection would invert the chirality
    return centred_frames @ rotation


def _format_pdb_text(structure: Structure, residue_indices: Array, atom_slots: Array, xyz: Array) -> str:
    """Return ATOM records with generated chain ids and residue numbers."""
    residue_types = structure.aatype[residue_indices]
    atom_names = residue_constants.ATOM_NAMES[residue_types, atom_slots]
    segment_ids = structure.segment_ids[residue_indices]
    residue_numbers = residue_indices + 1 + 2 * segment_ids  # 3Dmol ends a cartoon at a gap in the numbering
    atoms = zip(atom_names, residue_types, segment_ids, residue_numbers, xyz.clip(-999, 9999).tolist(), strict=True)
    lines = []
    for serial_number, (atom_name, residue_type, segment_id, residue_number, (x, y, z)) in enumerate(atoms, 1):
        residue_name = residue_constants.THREE_LETTER_CODES[residue_type]
        chain_id = chr(ord("A") + segment_id % 26)
        lines.append(
            f"ATOM  {serial_number:5d}  {atom_name:<3} {residue_name} {chain_id}{residue_number % 10_000:4d}    "
            f"{x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00           {atom_name[0]}"
        )
    return "\n".join(lines)
