"""Helix and strand assignment by DSSP (Kabsch and Sander, 1983), with the version 2.2 rules that mdtraj uses.

mdtraj's implementation takes longer than all other ensemble metrics together, and holds the interpreter lock.
"""

import math

import numpy as np

from kinemol.kernels.jit import jit_inner, jit_kernel
from kinemol.utils.arrays import Array

_COUPLING_KCAL_ANGSTROM_PER_MOL = 27.888
_MAX_BOND_ENERGY_KCAL_PER_MOL = -0.5
_MAX_CALPHA_DISTANCE_ANGSTROM = 9.0
_LOOP, _STRAND, _ALPHA_HELIX, _HELIX_3_10, _PI_HELIX = range(5)
# The columns of a ladder: its sense, and the first and last residues of its two strands
_SENSE, _FIRST_I, _LAST_I, _MIN_J, _MAX_J = range(5)


@jit_inner
def _compute_inverse_distance(first: Array, i: int, second: Array, j: int) -> float:
    return 1 / math.sqrt(
        (first[0, i] - second[0, j]) ** 2 + (first[1, i] - second[1, j]) ** 2 + (first[2, i] - second[2, j]) ** 2
    )


@jit_inner
def _find_acceptors(backbone: Array, is_proline: Array) -> Array:
    """Return the two lowest-energy C=O acceptors of each N-H, or −1. `backbone` is (N CA C O, xyz, residues)."""
    nitrogen = backbone[0]
    calpha = backbone[1]
    carbon = backbone[2]
    oxygen = backbone[3]
    residue_count = len(is_proline)
    hydrogen = nitrogen.copy()
    for i in range(1, residue_count):
        scale = _compute_inverse_distance(carbon, i - 1, oxygen, i - 1)
        for axis in range(3):
            hydrogen[axis, i] += (carbon[axis, i - 1] - oxygen[axis, i - 1]) * scale
    acceptors = np.full((residue_count, 2), -1)
    candidates = np.empty(residue_count + 1, dtype=np.uint32)
    squared_distances = np.empty(residue_count, dtype=backbone.dtype)
    for i in range(residue_count):
        if is_proline[i]:
            continue
        for j in range(residue_count):
            squared_distances[j] = (
                (calpha[0, j] - calpha[0, i]) ** 2
                + (calpha[1, j] - calpha[1, i]) ** 2
                + (calpha[2, j] - calpha[2, i]) ** 2
            )
        candidate_count = 0
        lowest_energy = _MAX_BOND_ENERGY_KCAL_PER_MOL
        second_lowest_energy = _MAX_BOND_ENERGY_KCAL_PER_MOL
        for j in range(residue_count):
            candidates[candidate_count] = j
            candidate_count += squared_distances[j] < _MAX_CALPHA_DISTANCE_ANGSTROM**2
        for candidate_index in range(candidate_count):
            j = candidates[candidate_index]
            energy = _compute_inverse_distance(nitrogen, i, oxygen, j)
            energy += _compute_inverse_distance(hydrogen, i, carbon, j)
            energy -= _compute_inverse_distance(hydrogen, i, oxygen, j)
            energy -= _compute_inverse_distance(nitrogen, i, carbon, j)
            energy *= _COUPLING_KCAL_ANGSTROM_PER_MOL
            if energy < second_lowest_energy and j != i and j != i - 1:
                if energy < lowest_energy:
                    acceptors[i, 1] = acceptors[i, 0]
                    acceptors[i, 0] = j
                    second_lowest_energy = lowest_energy
                    lowest_energy = energy
                else:
                    acceptors[i, 1] = j
                    second_lowest_energy = energy
    return acceptors


@jit_inner
def _is_bonded(acceptors: Array, donor: int, acceptor: int) -> bool:
    return bool(acceptors[donor, 0] == acceptor or acceptors[donor, 1] == acceptor)


@jit_inner
def _get_bridge_sense(acceptors: Array, i: int, j: int) -> int:
    """Return 1 if residues `i` and `j` form a parallel bridge, −1 for an antiparallel one, and 0 for none."""
    if _is_bonded(acceptors, i + 1, j) and _is_bonded(acceptors, j, i - 1):
        return 1
    if _is_bonded(acceptors, j + 1, i) and _is_bonded(acceptors, i, j - 1):
        return 1
    if _is_bonded(acceptors, i + 1, j - 1) and _is_bonded(acceptors, j + 1, i - 1):
        return -1
    if _is_bonded(acceptors, j, i) and _is_bonded(acceptors, i, j):
        return -1
    return 0


@jit_inner
def _mark_strands(acceptors: Array, segment_ids: Array, codes: Array) -> None:
    """Group the bridges into ladders, merge ladders that a bulge connects, and mark their residues in `codes`."""
    residue_count = len(segment_ids)
    ladder_count = 0
    ladders = np.zeros((4 * residue_count, 5), dtype=np.int64)
    partners = np.empty(8, dtype=np.int64)
    for i in range(1, residue_count - 4):
        for k in range(8):  # every pattern has i or i + 1 as a donor, to j or j − 1
            partners[k] = acceptors[i + k // 4, k // 2 % 2] + k % 2
        j = i + 2
        while segment_ids[i - 1] == segment_ids[i + 1]:
            previous_j = j
            j = residue_count
            for k in range(8):
                j = partners[k] if previous_j < partners[k] < j else j
            if j > residue_count - 2:
                break
            sense = _get_bridge_sense(acceptors, i, j)
            if segment_ids[j - 1] != segment_ids[j + 1] or sense == 0:
                continue
            growing_end = _MAX_J if sense > 0 else _MIN_J
            for k in range(ladder_count + 1):
                if k == ladder_count:
                    ladders[k, _SENSE] = sense
                    ladders[k, _FIRST_I] = i
                    ladders[k, _LAST_I] = i
                    ladders[k, _MIN_J] = j
                    ladders[k, _MAX_J] = j
                    ladder_count = min(ladder_count + 1, len(ladders) - 1)
                elif (
                    ladders[k, _SENSE] == sense
                    and ladders[k, _LAST_I] == i - 1
                    and ladders[k, growing_end] == j - sense
                ):
                    ladders[k, _LAST_I] = i
                    ladders[k, growing_end] = j
                    break
    for ladder in range(ladder_count):
        sense = ladders[ladder, _SENSE]
        first_i = ladders[ladder, _FIRST_I]
        last_i = ladders[ladder, _LAST_I]
        min_j = ladders[ladder, _MIN_J]
        max_j = ladders[ladder, _MAX_J]
        for later in range(ladder + 1, ladder_count if sense else 0):
            i_gap = ladders[later, _FIRST_I] - last_i
            j_gap = ladders[later, _MIN_J] - max_j if sense > 0 else min_j - ladders[later, _MAX_J]
            if (
                ladders[later, _SENSE] == sense
                and 0 < i_gap < 6
                and j_gap < (6 if i_gap < 3 else 3)
                and (ladders[later, _MIN_J] - min_j) * sense > 0
                and segment_ids[first_i] == segment_ids[ladders[later, _LAST_I]]
                and segment_ids[min(min_j, ladders[later, _MIN_J])] == segment_ids[max(max_j, ladders[later, _MAX_J])]
            ):
                last_i = ladders[later, _LAST_I]
                ladders[later, _SENSE] = 0
                if sense > 0:
                    max_j = ladders[later, _MAX_J]
                else:
                    min_j = ladders[later, _MIN_J]
        if sense:
            codes[first_i : last_i + 1] = _STRAND
            codes[min_j : max_j + 1] = _STRAND


@jit_inner
def _mark_helices(acceptors: Array, segment_ids: Array, codes: Array) -> None:
    """Mark two consecutive turns as a helix in `codes`. Only an α helix overrides a strand."""
    for turn_length, code in ((4, _ALPHA_HELIX), (3, _HELIX_3_10), (5, _PI_HELIX)):
        for i in range(1, len(segment_ids) - turn_length):
            if (
                segment_ids[i - 1] == segment_ids[i + turn_length]
                and _is_bonded(acceptors, i + turn_length, i)
                and _is_bonded(acceptors, i + turn_length - 1, i - 1)
            ):
                is_assignable = True
                for k in range(i, i + turn_length):
                    is_assignable &= (
                        codes[k] == _LOOP or codes[k] == code or (code == _PI_HELIX and codes[k] == _ALPHA_HELIX)
                    )
                if is_assignable or code == _ALPHA_HELIX:
                    codes[i : i + turn_length] = code


@jit_kernel
def find_helix_and_strand_residues(backbones: Array, is_proline: Array, segment_ids: Array) -> Array:
    """Return whether each residue is in a helix or a strand, with shape (frames, residues).

    Args:
        backbones: The coordinates of N, CA, C and O in Å, with shape (frames, 4, 3, residues).
        is_proline: Shape (residues,).
        segment_ids: The unbroken chain segment of each residue, with shape (residues,).
    """
    codes = np.zeros((len(backbones), len(segment_ids)), dtype=np.int8)
    for frame in range(len(backbones)):
        acceptors = _find_acceptors(backbones[frame], is_proline)
        _mark_strands(acceptors, segment_ids, codes[frame])
        _mark_helices(acceptors, segment_ids, codes[frame])
    return codes != _LOOP
