"""Assigning a unique id to each protein chain of a file."""

from itertools import pairwise

import numpy as np

from kinemol.io.residue_records import ResidueRecord
from kinemol.protein import nomenclature
from kinemol.utils.arrays import Array


def assign_chain_ids(residues: list[ResidueRecord], is_bonded_to_previous: Array, notes: list[str]) -> Array:
    """Return the chain id of each residue. A chain with no id, or with a duplicate id and numbers, gets an unused one.

    Args:
        residues: The protein residues in file order.
        is_bonded_to_previous: Whether each has a peptide bond to its predecessor.
        notes: Receives a note for each renamed chain.
    """
    unused_ids = nomenclature.iterate_unused_chain_ids({residue.chain_id for residue in residues})
    chain_starts = [
        residue_index
        for residue_index, (previous, residue) in enumerate(pairwise(residues), 1)
        if _is_chain_start(previous, residue, is_bonded_to_previous[residue_index])
    ]
    chain_ids: list[str] = []
    seen_keys: set[tuple[str, int, str]] = set()
    for start, stop in pairwise([0, *chain_starts, len(residues)]):
        chain_id = residues[start].chain_id
        residue_keys = {(chain_id, residue.number, residue.insertion_code) for residue in residues[start:stop]}
        if not chain_id or residue_keys & seen_keys:
            chain_id = next(unused_ids)
            notes.append(f"Named the chain that starts at {residues[start].label} {chain_id}: it has no unique id.")
        seen_keys |= residue_keys
        chain_ids += [chain_id] * (stop - start)
    return np.array(chain_ids)


def _is_chain_start(previous: ResidueRecord, residue: ResidueRecord, is_bonded: bool) -> bool:
    if residue.chain_id != previous.chain_id:
        return True
    return not is_bonded and (
        residue.chain_part_index != previous.chain_part_index
        or residue.number < previous.number
        or not nomenclature.TERMINAL_OXYGEN_NAMES.isdisjoint(previous.atom_indices)
    )
