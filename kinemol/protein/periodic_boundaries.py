"""Unwrapping molecules that cross a periodic box. A box has shape (3, 3), in Å, with one cell vector per row."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from kinemol.utils.arrays import Array

# Consecutive atoms of a residue are up to 7 Å apart, which a thinner box cannot distinguish from a wrap. Such boxes
# are placeholders (NMR entries have one of 1 Å).
MIN_BOX_ANGSTROM = 15.0
_NEIGHBOUR_CELLS = np.array(sorted(product((0, -1, 1), repeat=3), key=np.count_nonzero), dtype=float)
_CONTACT_CUTOFF_ANGSTROM = 5.0


class _Extent(NamedTuple):
    """The bounding box and the centroid of each frame, each with shape (frames, 1, 3)."""

    lower: Array
    centroid: Array
    upper: Array


def get_valid_box_mask(boxes: Array) -> Array:
    """Return which of the (..., 3, 3) `boxes` are finite and at least `MIN_BOX_ANGSTROM` thick in every direction."""
    boxes = np.nan_to_num(boxes, posinf=0, neginf=0).astype(float)
    max_face_areas = np.linalg.norm(np.cross(boxes, np.roll(boxes, 1, axis=-2)), axis=-1).max(axis=-1)
    return np.abs(np.linalg.det(boxes)) >= np.maximum(1, max_face_areas * (MIN_BOX_ANGSTROM - 1e-9))


def is_valid_box(box: Array | None) -> bool:
    """Return whether `box` is a periodic box, and not None or a placeholder."""
    return box is not None and bool(get_valid_box_mask(box))


def apply_minimum_image(vectors: Array, box: Array) -> Array:
    """Return the image of each of the (..., 3) `vectors` that lies in `box` centred on the origin."""
    return vectors - np.round(vectors @ np.linalg.inv(box)) @ box


def unwrap_coordinates(xyz: Array, molecule_ids: Array, boxes: Array | None, *, gather_molecules: bool) -> Array:
    """Make each molecule contiguous, in every frame that has a valid box.

    Args:
        xyz: Coordinates in Å, with shape (..., atoms, 3). Not modified.
        molecule_ids: The id of each atom. A run of equal ids is one molecule.
        boxes: The boxes with shape (..., 3, 3), or None.
        gather_molecules: Whether to also move each molecule to its image with most contacts to the preceding ones.
    """
    if boxes is None:
        return xyz
    has_box = get_valid_box_mask(boxes)
    if not has_box.any():
        return xyz
    frames = xyz[has_box]
    boxes = boxes[has_box]
    is_molecule_start = np.diff(molecule_ids, prepend=molecule_ids[0] - 1) != 0
    molecule_starts = np.flatnonzero(is_molecule_start)
    cell_steps = np.round(np.diff(frames, axis=1, prepend=frames[:, :1]) @ np.linalg.inv(boxes))
    cell_steps[:, molecule_starts] = 0
    wrapped_frames = np.flatnonzero(cell_steps.any(axis=(1, 2)))
    if len(wrapped_frames):
        cells = cell_steps[wrapped_frames].cumsum(axis=1)
        start_cells = cells[:, molecule_starts[is_molecule_start.cumsum() - 1]]
        frames[wrapped_frames] -= (cells - start_cells) @ boxes[wrapped_frames]
    if gather_molecules:
        for start, stop in pairwise([*molecule_starts[1:], len(molecule_ids)]):
            frames[:, start:stop] += find_nearest_image_shifts(frames[:, start:stop], frames[:, :start], boxes)[:, None]
    unwrapped_xyz = xyz.copy()
    unwrapped_xyz[has_box] = frames
    return unwrapped_xyz


def find_nearest_image_shifts(mobile_xyz: Array, fixed_xyz: Array, boxes: Array) -> Array:
    """Return the (frames, 3) lattice translations in Å that give a molecule most contacts with other atoms.

    If no image has a contact, the one with the nearest centroid is selected.

    Args:
        mobile_xyz: The molecule, with shape (frames, atoms, 3).
        fixed_xyz: The other atoms, with shape (frames, other atoms, 3).
        boxes: The boxes with shape (frames, 3, 3).
    """
    mobile = _compute_extent(mobile_xyz)
    fixed = _compute_extent(fixed_xyz)
    centroid_offsets = mobile.centroid - fixed.centroid
    cells = _NEIGHBOUR_CELLS - np.round(centroid_offsets @ np.linalg.inv(boxes))
    cells = np.pad(cells, ((0, 0), (1, 0), (0, 0)))  # the zero translation is first, so that it wins ties
    shifts = cells @ boxes
    frame_indices = np.arange(len(mobile_xyz))
    best_images = np.linalg.norm(centroid_offsets + shifts, axis=-1).argmin(axis=1)
    # Count contacts only in the frames where the bounding box of another image is within the cutoff.
    is_in_range = (
        (mobile.lower + shifts < fixed.upper + _CONTACT_CUTOFF_ANGSTROM)
        & (mobile.upper + shifts > fixed.lower - _CONTACT_CUTOFF_ANGSTROM)
    ).all(axis=-1)
    is_other_image = (cells != cells[frame_indices, best_images, None]).any(axis=-1)
    for frame_index in np.flatnonzero((is_in_range & is_other_image).any(axis=1)):
        candidate_images = np.flatnonzero(is_in_range[frame_index])
        image_xyz = mobile_xyz[frame_index] + shifts[frame_index, candidate_images, None]
        distances, _ = KDTree(fixed_xyz[frame_index]).query(image_xyz, distance_upper_bound=_CONTACT_CUTOFF_ANGSTROM)
        contact_counts = np.isfinite(distances).sum(axis=1)
        if contact_counts.any():
            best_images[frame_index] = candidate_images[contact_counts.argmax()]
    return shifts[frame_indices, best_images]


def _compute_extent(xyz: Array) -> _Extent:
    components = np.ascontiguousarray(xyz.mT)
    return _Extent(components.min(axis=2)[:, None], components.mean(axis=2)[:, None], components.max(axis=2)[:, None])
