"""Computing the vectorised persistence diagrams of frames, in chunks and on all cores."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from kinemol.data.replicas import ReplicaSet
from kinemol.homology.complexes import PersistenceDiagrams, diagrams
from kinemol.homology.structure_elements import StructureElements
from kinemol.protein import residue_constants
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array, select_evenly_spaced_indices
from kinemol.utils.parallel import map_in_threads

_FITTED_RESIDUE_COUNT = 10_000  # frames × residues, which gives enough diagram points to fit the elements
_MIN_FITTED_FRAME_COUNT = 50
_RESIDUES_PER_TASK = 1000


def compute_frame_diagrams(structure: Structure, frames: Array, complex: str) -> list[PersistenceDiagrams]:
    """Return the diagrams of `complex` for `frames` of `structure`, which have shape (frames, residues, 14, 3) in Å."""
    calpha_indices = structure.atom_index[:, residue_constants.CA]
    residue_indices = structure.atom_residue_indices
    return map_in_threads(
        lambda xyz: diagrams(xyz[structure.atom_mask], calpha_indices, residue_indices, complex), list(frames)
    )


def sample_fitting_diagrams(
    replicas: ReplicaSet, complex: str, protein_count: int = 1
) -> dict[int, PersistenceDiagrams]:
    """Compute the diagrams of evenly spaced frames, for `fit_structure_elements`.

    Args:
        replicas: The trajectories of one protein.
        complex: One of `COMPLEXES`.
        protein_count: The number of proteins among which the frame budget is divided.

    Returns:
        The diagrams by frame index. The index runs through all replicas.
    """
    frame_budget = max(_MIN_FITTED_FRAME_COUNT, _FITTED_RESIDUE_COUNT // len(replicas.structure))
    frame_indices = select_evenly_spaced_indices(sum(replicas.frame_counts), max(frame_budget // protein_count, 1))
    frame_diagrams = compute_frame_diagrams(replicas.structure, replicas.read_frames(frame_indices), complex)
    return dict(zip(frame_indices.tolist(), frame_diagrams, strict=True))


def fit_structure_elements(
    diagrams_by_protein: Iterable[Mapping[int, PersistenceDiagrams]], seed: int, element_count: int = 128
) -> StructureElements:
    """Fit one set of structure elements to several proteins.

    Args:
        diagrams_by_protein: The result of `sample_fitting_diagrams` for each protein.
        seed: The seed of the clustering.
        element_count: The number of elements per homology dimension.
    """
    frame_diagrams = [frame for protein_diagrams in diagrams_by_protein for frame in protein_diagrams.values()]
    return StructureElements(element_count, seed % 2**32).fit(frame_diagrams)


def compute_homology_vectors(
    replicas: ReplicaSet,
    complex: str,
    elements: StructureElements,
    advance_progress: Callable[[int], None] = lambda frame_count: None,
    precomputed_diagrams: Mapping[int, PersistenceDiagrams] | None = None,
) -> Array:
    """Return the float32 vector of every frame, with shape (frames of all replicas, 3 × n_elements).

    Args:
        replicas: The trajectories of one protein.
        complex: One of `COMPLEXES`.
        elements: The fitted structure elements.
        advance_progress: Called with the frame count of each completed chunk.
        precomputed_diagrams: Diagrams by frame index, which are not computed again.
    """
    structure = replicas.structure
    precomputed_diagrams = precomputed_diagrams or {}
    calpha_indices = structure.atom_index[:, residue_constants.CA]
    frames_per_task = max(1, _RESIDUES_PER_TASK // len(structure))
    vectors = np.empty((sum(replicas.frame_counts), 3 * elements.n_elements), dtype=np.float32)

    def fill_vectors(task: tuple[int, Array]) -> None:
        first_index, frames = task
        frame_diagrams = [
            precomputed_diagrams.get(index) or diagrams(xyz, calpha_indices, structure.atom_residue_indices, complex)
            for index, xyz in enumerate(frames[:, structure.atom_mask], first_index)
        ]
        vectors[first_index : first_index + len(frames)] = elements.transform(frame_diagrams)

    chunk_start = 0
    for chunk in replicas.iterate_all_chunks():
        task_offsets = range(0, len(chunk), frames_per_task)
        map_in_threads(
            fill_vectors, [(chunk_start + offset, chunk[offset : offset + frames_per_task]) for offset in task_offsets]
        )
        chunk_start += len(chunk)
        advance_progress(len(chunk))
    return vectors
