"""Finding the residues and atoms that two structures share, regardless of chain order and numbering."""

from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from kinemol.protein.partial_structure import CALPHA_SLOT_MASK, CalphaTrace, PartialStructure
from kinemol.protein.residue_constants import C, N
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError

_MIN_MATCHED_FRACTION = 0.8  # of the shorter protein
_MIN_MATCHED_COUNT = 3
_MIN_BLOCK_LENGTH = 3


class ResidueMatch(NamedTuple):
    """The intersection of two structures.

    Attributes:
        structure: The shared residues and atoms, in the reference's order and numbering. It is a `CalphaTrace` if
            either structure lacks a backbone N or C.
        reference_indices: The indices of those residues in the reference.
        query_indices: Their indices in the query.
    """

    structure: PartialStructure
    reference_indices: Array
    query_indices: Array


class _ChainAlignment(NamedTuple):
    reference_chain: str
    query_chain: str
    index_pairs: Array  # (matches, 2) residue indices within the two chains


def match_residues(reference: PartialStructure, query: PartialStructure) -> ResidueMatch:
    """Match the residues of `query` to those of `reference`. Substituted residues are excluded.

    Chains are paired by sequence, and then by id.

    Raises:
        KinemolError: If fewer than three residues, or less than 80% of the shorter protein, match.
    """
    if reference.sequence == query.sequence and (reference.chains == query.chains or len(reference.chains) == 1):
        query_index_by_reference = np.arange(len(reference))
    else:
        query_index_by_reference = _pair_chains(reference, query)
    reference_indices = np.flatnonzero(query_index_by_reference >= 0)
    query_indices = query_index_by_reference[reference_indices]
    if len(reference_indices) < max(_MIN_MATCHED_COUNT, _MIN_MATCHED_FRACTION * min(len(reference), len(query))):
        raise KinemolError(
            f"{query.name} and {reference.name} share {len(reference_indices)} of their {len(query)} and "
            f"{len(reference)} residues.",
            "Give an ensemble and a reference of the same protein, with three residues or more.",
        )
    matched_residues = reference.select_residues(reference_indices)
    atom_mask = reference.atom_mask[reference_indices] & query.atom_mask[query_indices]
    if atom_mask[:, [N, C]].all():
        structure = PartialStructure.from_structure(matched_residues, atom_mask)
    else:
        structure = CalphaTrace.from_structure(matched_residues, CALPHA_SLOT_MASK)
    return ResidueMatch(structure, reference_indices, query_indices)


def _align_sequences(reference_sequence: str, query_sequence: str) -> Array:
    """Return the (matches, 2) index pairs of the identical blocks of at least three residues."""
    blocks = SequenceMatcher(None, reference_sequence, query_sequence, autojunk=False).get_matching_blocks()
    min_length = min(_MIN_BLOCK_LENGTH, len(reference_sequence))
    index_pairs = [
        (reference_start + offset, query_start + offset)
        for reference_start, query_start, length in blocks
        if length >= min_length
        for offset in range(length)
    ]
    return np.array(index_pairs, dtype=int).reshape(-1, 2)


def _pair_chains(reference: PartialStructure, query: PartialStructure) -> Array:
    """Pair chains greedily by alignment length. Return the query index of each reference residue, or -1."""
    alignments = [
        _ChainAlignment(reference_chain, query_chain, _align_sequences(reference_sequence, query_sequence))
        for reference_chain, reference_sequence in reference.sequences.items()
        for query_chain, query_sequence in query.sequences.items()
    ]
    alignments.sort(
        key=lambda alignment: (-len(alignment.index_pairs), alignment.reference_chain != alignment.query_chain)
    )
    query_index_by_reference = np.full(len(reference), -1)
    for reference_chain, query_chain, index_pairs in alignments:
        reference_residues = np.flatnonzero(reference.chain_ids == reference_chain)
        query_residues = np.flatnonzero(query.chain_ids == query_chain)
        if 2 * len(index_pairs) <= min(len(reference_residues), len(query_residues)):
            continue
        reference_indices = reference_residues[index_pairs[:, 0]]
        query_indices = query_residues[index_pairs[:, 1]]
        is_reference_unmatched = (query_index_by_reference[reference_indices] < 0).all()
        if is_reference_unmatched and not np.isin(query_indices, query_index_by_reference).any():
            query_index_by_reference[reference_indices] = query_indices
    return query_index_by_reference
