"""Exact masked Flood values: for each simplex, the greatest distance from a point of it to its nearest unmasked atom.

For any subset of the atoms, that distance is attained at a vertex of their Voronoi diagram within the simplex, and is
an upper bound of the true value. The atom nearest to that vertex gives a lower bound, and is added to the subset. The
bounds meet after a few such cuts.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from kinemol.kernels.jit import jit_fastmath_inner, jit_fastmath_kernel, jit_inline_inner
from kinemol.utils.arrays import Array

MAX_POINT_COUNT = 1 << 20
_BLOCK_SIZE = 8
_SEARCH_STRIDE = 4 * _BLOCK_SIZE  # atoms per iteration of the unrolled nearest-atom search
_INDEX_MASK = (1 << 23) - 1  # a candidate's index is stored in the lowest bits of its squared distance
_MAX_CUT_COUNT = 58  # a vertex stores its planes as the bits of one integer, after four bits for the facets
_MAX_VERTEX_COUNT = 4096
_MAX_STACK_DEPTH = 200
_INFINITY = 1e30  # finite, as fastmath requires
_TOLERANCE = 2e-8  # relative, on squared distances


class _AtomBlocks(NamedTuple):
    """Atoms in blocks of eight from one group, which are masked together and searched with one vector instruction."""

    xyz: Array  # (blocks, 3, 8); a short block repeats its last atom
    spheres: Array  # (4, blocks) centres and radii
    groups: Array


class _Scratch(NamedTuple):
    """The buffers of the search in one simplex."""

    candidates: Array  # (3, 8 × blocks) coordinates of the candidate atoms
    block_flags: Array  # (blocks, padded to 8) whether each block is a candidate
    flag_words: Array  # the same bytes, eight at a time
    vertices: Array  # (vertices, 5) of the diagram: position, squared distance, and its change for the new atom
    plane_masks: Array  # (vertices,) the facets and atoms that meet at each vertex
    edges: Array  # (edges, 2) the vertices of the edges that a cut crosses
    stack: Array  # (depth, 4, 3) the corners of the sub-simplices that remain to be searched


@jit_fastmath_kernel
def compute_flood_filtration(
    xyz: Array, groups: Array, landmarks: Array, landmark_groups: Array, cells: Array, extent: float
) -> tuple[Array, Array]:
    """Compute the filtration value of every face of `cells`.

    Args:
        xyz: Centred atom coordinates, sorted by `groups`, with shape (atoms, 3).
        groups: The group of each atom, with shape (atoms,).
        landmarks: The landmark coordinates, with shape (landmarks, 3).
        landmark_groups: The group that each landmark masks, with shape (landmarks,).
        cells: The top simplices, as sorted rows of landmark indices.
        extent: A length that exceeds every distance.

    Returns:
        The faces as rows padded with -1, with shape (faces, 4), and their values in the unit of `xyz`. A value is -1
        if all atoms are masked.
    """
    blocks = _build_blocks(xyz, groups)
    cell_size = cells.shape[1]
    block_count = len(blocks.groups)
    block_flags = np.zeros((block_count + 7) // 8 * 8, dtype=np.uint8)
    scratch = _Scratch(
        np.zeros((3, _BLOCK_SIZE * (block_count + 4))),
        block_flags,
        block_flags.view(np.uint64),
        np.empty((_MAX_VERTEX_COUNT, 5)),
        np.empty(_MAX_VERTEX_COUNT, dtype=np.int64),
        np.empty((_MAX_VERTEX_COUNT, 2), dtype=np.uint32),
        np.empty((_MAX_STACK_DEPTH, 4, 3)),
    )
    faces = np.full((len(cells) << cell_size, 4), -1, dtype=np.int32)
    values = np.empty(len(cells) << cell_size)
    face_count = 0
    hash_table = np.full(1 << int(np.log2(len(faces)) + 1), -1, dtype=np.int32)  # face indices, by open addressing
    subset_values = np.zeros(16)
    masked_groups = np.empty(4, dtype=np.int64)
    radius_margin = extent / 20 / len(xyz) ** (1 / 3)
    for cell in cells:
        for subset in range(1, 1 << cell_size):  # every face comes after its subfaces
            corner_count = int(np.int64(0))  # with a literal, numba would compile the callee twice
            key = 0
            lower_bound = 0.0
            faces[face_count] = -1
            for corner in range(cell_size):
                if (subset >> corner) & 1:
                    faces[face_count, corner_count] = cell[corner]
                    corner_count += 1
                    key = key * 1000003 + cell[corner] + 1
                    lower_bound = max(lower_bound, subset_values[subset ^ (1 << corner)])
            slot = ((key * 2654435761) >> 12) & (len(hash_table) - 1)
            while hash_table[slot] >= 0 and not _is_same_face(faces, hash_table[slot], face_count):
                slot = (slot + 1) & (len(hash_table) - 1)
            if hash_table[slot] < 0:
                for corner in range(4):
                    landmark = faces[face_count, min(corner, corner_count - 1)]
                    masked_groups[corner] = landmark_groups[landmark]
                    for axis in range(3):
                        scratch.stack[0, corner, axis] = landmarks[landmark, axis]
                if lower_bound != _INFINITY:
                    lower_bound = _compute_squared_value(
                        corner_count, lower_bound, masked_groups, radius_margin, extent, blocks, scratch
                    )
                values[face_count] = lower_bound
                hash_table[slot] = face_count
                face_count += 1
            subset_values[subset] = values[hash_table[slot]]
    for face in range(face_count):
        values[face] = np.sqrt(values[face]) if values[face] < _INFINITY else -1.0
    return faces[:face_count], values[:face_count]


@jit_inline_inner
def _is_same_face(faces: Array, i: int, j: int) -> bool:
    difference = (faces[i, 0] ^ faces[j, 0]) | (faces[i, 1] ^ faces[j, 1])
    difference |= (faces[i, 2] ^ faces[j, 2]) | (faces[i, 3] ^ faces[j, 3])
    return difference == 0


@jit_fastmath_inner
def _build_blocks(xyz: Array, groups: Array) -> _AtomBlocks:
    block_starts = np.empty(len(xyz) + 1, dtype=np.int64)
    block_count = 0
    for i in range(len(xyz)):
        if i == 0 or groups[i] != groups[i - 1] or i - block_starts[block_count - 1] == _BLOCK_SIZE:
            block_starts[block_count] = i
            block_count += 1
    block_starts[block_count] = len(xyz)
    block_xyz = np.empty((block_count, 3, _BLOCK_SIZE))
    spheres = np.zeros((4, block_count), dtype=np.float32)
    for block in range(block_count):
        for axis in range(3):
            minimum = _INFINITY
            maximum = -_INFINITY
            for lane in range(_BLOCK_SIZE):
                value = xyz[min(block_starts[block] + lane, block_starts[block + 1] - 1), axis]
                block_xyz[block, axis, lane] = value
                minimum = min(minimum, value)
                maximum = max(maximum, value)
            spheres[axis, block] = (minimum + maximum) / 2
        for lane in range(_BLOCK_SIZE):
            squared_distance = 0.0
            for axis in range(3):
                squared_distance += (block_xyz[block, axis, lane] - spheres[axis, block]) ** 2
            spheres[3, block] = max(spheres[3, block], np.sqrt(squared_distance))
    return _AtomBlocks(block_xyz, spheres, groups[block_starts[:block_count]])


@jit_inline_inner
def _compute_squared_value(
    corner_count: int,
    lower_bound: float,
    masked_groups: Array,
    radius_margin: float,
    extent: float,
    blocks: _AtomBlocks,
    scratch: _Scratch,
) -> float:
    """Return the squared value of the simplex in `scratch.stack[0]`, given that it is at least `lower_bound`."""
    vertices = scratch.vertices
    plane_masks = scratch.plane_masks
    stack = scratch.stack
    candidates = scratch.candidates
    depth = 1
    while depth:
        depth -= 1
        # Estimate the search radius. A result within that radius is exact; otherwise the radius is increased.
        radius = np.sqrt(lower_bound) + radius_margin
        candidate_count = _gather_candidates(stack, depth, radius + 1e-6 * extent, masked_groups, blocks, scratch)
        while candidate_count == 0:
            if radius > extent:
                return _INFINITY
            radius *= 2
            candidate_count = _gather_candidates(stack, depth, radius + 1e-6 * extent, masked_groups, blocks, scratch)
        for corner in range(corner_count):
            for axis in range(3):
                vertices[corner, axis] = stack[depth, corner, axis]
            vertices[corner, 3] = _INFINITY
            plane_masks[corner] = (((1 << corner_count) - 1) ^ (1 << corner)) | (1 << 4)
        vertex_count = corner_count
        cut_count = 0
        x = (stack[depth, 0, 0] + stack[depth, 1, 0] + stack[depth, 2, 0] + stack[depth, 3, 0]) / 4
        y = (stack[depth, 0, 1] + stack[depth, 1, 1] + stack[depth, 2, 1] + stack[depth, 3, 1]) / 4
        z = (stack[depth, 0, 2] + stack[depth, 1, 2] + stack[depth, 2, 2] + stack[depth, 3, 2]) / 4
        upper_bound = _INFINITY
        while upper_bound > lower_bound * (1 + _TOLERANCE) + 1e-18:
            atom = _find_nearest_candidate(candidates, candidate_count, x, y, z)
            atom_x = candidates[0, atom]
            atom_y = candidates[1, atom]
            atom_z = candidates[2, atom]
            squared_distance = (atom_x - x) ** 2 + (atom_y - y) ** 2 + (atom_z - z) ** 2
            if squared_distance <= radius * radius:
                lower_bound = max(lower_bound, squared_distance)
            elif upper_bound <= squared_distance * (1 + _TOLERANCE):
                radius = np.sqrt(squared_distance) * (1 + 1e-6)
                candidate_count = _gather_candidates(
                    stack, depth, radius + 1e-6 * extent, masked_groups, blocks, scratch
                )
                continue
            if upper_bound <= lower_bound * (1 + _TOLERANCE):
                break
            if cut_count == _MAX_CUT_COUNT or vertex_count > _MAX_VERTEX_COUNT // 8:
                if depth + 2 <= _MAX_STACK_DEPTH:
                    _bisect_simplex(stack, depth, corner_count)
                    depth += 2
                break
            vertex_count, farthest = _insert_atom(
                scratch, vertex_count, corner_count, 1 << (5 + cut_count), atom_x, atom_y, atom_z
            )
            cut_count += 1
            x = vertices[farthest, 0]
            y = vertices[farthest, 1]
            z = vertices[farthest, 2]
            upper_bound = vertices[farthest, 3]
    return lower_bound


@jit_inline_inner
def _gather_candidates(
    stack: Array, depth: int, radius: float, masked_groups: Array, blocks: _AtomBlocks, scratch: _Scratch
) -> int:
    """Copy the unmasked blocks within `radius` of the bounding box of `stack[depth]`; return the padded atom count."""
    spheres = blocks.spheres
    block_flags = scratch.block_flags
    candidates = scratch.candidates
    x, half_x = _get_centre_and_half_width(stack, depth, 0)
    y, half_y = _get_centre_and_half_width(stack, depth, 1)
    z, half_z = _get_centre_and_half_width(stack, depth, 2)
    for block in range(spheres.shape[1]):
        gap_x = max(abs(spheres[0, block] - x) - half_x, np.float32(0))
        gap_y = max(abs(spheres[1, block] - y) - half_y, np.float32(0))
        gap_z = max(abs(spheres[2, block] - z) - half_z, np.float32(0))
        max_gap = np.float32(radius) + spheres[3, block]
        block_flags[block] = gap_x * gap_x + gap_y * gap_y + gap_z * gap_z <= max_gap * max_gap
    flag_words = scratch.flag_words
    count = 0
    for word in range(len(flag_words)):
        bits = flag_words[word]
        while bits:
            block = 8 * word + int(np.int64(trailing_zeros(bits)) >> 3)
            bits &= bits - np.uint64(1)
            for axis in range(3):
                for lane in range(_BLOCK_SIZE):
                    candidates[axis, np.uint64(count + lane)] = blocks.xyz[np.uint64(block), axis, lane]
            group = blocks.groups[np.uint64(block)]
            is_unmasked = (
                (group != masked_groups[0])
                & (group != masked_groups[1])
                & (group != masked_groups[2])
                & (group != masked_groups[3])
            )
            count += _BLOCK_SIZE * is_unmasked
    for lane in range(_SEARCH_STRIDE):  # pad with distant atoms
        candidates[0, np.uint64(count + lane)] = 1e12
    return (count + _SEARCH_STRIDE - 1) // _SEARCH_STRIDE * _SEARCH_STRIDE


@jit_inline_inner
def _get_centre_and_half_width(stack: Array, depth: int, axis: int) -> tuple[np.float32, np.float32]:
    first = stack[depth, 0, axis]
    second = stack[depth, 1, axis]
    third = stack[depth, 2, axis]
    fourth = stack[depth, 3, axis]
    minimum = min(first, second, third, fourth)
    maximum = max(first, second, third, fourth)
    return np.float32((minimum + maximum) / 2), np.float32((maximum - minimum) / 2)


@jit_inline_inner
def _pack_sort_key(squared_distance: float, index: int) -> int:
    """Return an integer that sorts like the non-negative `squared_distance` and has `index` in its lowest bits."""
    return int(np.float64(squared_distance).view(np.int64) & ~_INDEX_MASK | index)


@jit_inline_inner
def _find_nearest_candidate(candidates: Array, candidate_count: int, x: float, y: float, z: float) -> int:
    min_key = 2**63 - 1
    for i in range(candidate_count):
        squared_distance = (candidates[0, i] - x) ** 2 + (candidates[1, i] - y) ** 2 + (candidates[2, i] - z) ** 2
        min_key = min(min_key, _pack_sort_key(squared_distance, i))
    return min_key & _INDEX_MASK


@jit_inline_inner
def _insert_atom(
    scratch: _Scratch, vertex_count: int, corner_count: int, plane_bit: int, atom_x: float, atom_y: float, atom_z: float
) -> tuple[int, int]:
    """Add an atom to the Voronoi diagram, and return the vertex count and the vertex farthest from all atoms.

    The first `corner_count` vertices are the corners of the simplex. Lists are filled by writing unconditionally and
    counting conditionally, because mispredicted branches would cost more.
    """
    vertices = scratch.vertices
    plane_masks = scratch.plane_masks
    edges = scratch.edges
    kept_count = np.uint64(0)
    removed_end = np.uint64(_MAX_VERTEX_COUNT // 2)
    edge_count = np.uint64(0)
    max_key = np.int64(0)
    for vertex in range(vertex_count):  # vertices that are nearer to the new atom move to the upper half of the arrays
        x = vertices[vertex, 0]
        y = vertices[vertex, 1]
        z = vertices[vertex, 2]
        old_squared_distance = vertices[vertex, 3]
        plane_mask = plane_masks[vertex]
        squared_distance = (x - atom_x) ** 2 + (y - atom_y) ** 2 + (z - atom_z) ** 2
        is_cut = squared_distance < old_squared_distance
        is_kept = (squared_distance >= old_squared_distance) | (vertex < corner_count)
        vertices[removed_end, 0] = x
        vertices[removed_end, 1] = y
        vertices[removed_end, 2] = z
        vertices[removed_end, 4] = squared_distance - old_squared_distance
        plane_masks[removed_end] = plane_mask
        vertices[kept_count, 0] = x
        vertices[kept_count, 1] = y
        vertices[kept_count, 2] = z
        vertices[kept_count, 4] = squared_distance - old_squared_distance
        vertices[kept_count, 3] = min(squared_distance, old_squared_distance)
        plane_masks[kept_count] = (plane_mask & 15 | plane_bit) if is_cut else plane_mask
        max_key = max(
            max_key, _pack_sort_key(min(squared_distance, old_squared_distance), np.int64(kept_count)) * is_kept
        )
        kept_count += np.uint64(is_kept)
        removed_end += np.uint64(is_cut)
    for i in range(np.uint64(_MAX_VERTEX_COUNT // 2), removed_end):
        for j in range(kept_count):
            different_planes = plane_masks[i] ^ plane_masks[j]
            different_planes &= different_planes - 1
            edges[edge_count, 0] = i
            edges[edge_count, 1] = j
            # Adjacent vertices share all planes except one.
            is_adjacent = (different_planes & (different_planes - 1)) == 0
            edge_count += np.uint64(is_adjacent & (plane_masks[j] < plane_bit) & (edge_count < _MAX_VERTEX_COUNT // 4))
    for edge in range(edge_count):  # each crosses the new atom's plane
        i = edges[edge, 0]
        j = edges[edge, 1]
        fraction = vertices[i, 4] / (vertices[i, 4] - vertices[j, 4])
        x = vertices[i, 0] + fraction * (vertices[j, 0] - vertices[i, 0])
        y = vertices[i, 1] + fraction * (vertices[j, 1] - vertices[i, 1])
        z = vertices[i, 2] + fraction * (vertices[j, 2] - vertices[i, 2])
        squared_distance = (x - atom_x) ** 2 + (y - atom_y) ** 2 + (z - atom_z) ** 2
        vertices[kept_count, 0] = x
        vertices[kept_count, 1] = y
        vertices[kept_count, 2] = z
        vertices[kept_count, 3] = squared_distance
        plane_masks[kept_count] = plane_masks[i] & plane_masks[j] | plane_bit
        max_key = max(max_key, _pack_sort_key(squared_distance, np.int64(kept_count)))
        kept_count += np.uint64(1)
    return int(np.int64(kept_count)), int(max_key & _INDEX_MASK)


@jit_inline_inner
def _bisect_simplex(stack: Array, depth: int, corner_count: int) -> None:
    """Replace `stack[depth]` with the two halves across its longest edge. Unused corners repeat the last corner."""
    max_squared_length = -1.0
    first_corner = 0
    second_corner = 0
    for i in range(corner_count):
        for j in range(i):
            squared_length = 0.0
            for axis in range(3):
                squared_length += (stack[depth, i, axis] - stack[depth, j, axis]) ** 2
            if squared_length > max_squared_length:
                max_squared_length = squared_length
                first_corner = i
                second_corner = j
    for axis in range(3):
        midpoint = (stack[depth, first_corner, axis] + stack[depth, second_corner, axis]) / 2
        for k in range(4):
            corner = min(k, corner_count - 1)
            value = stack[depth, k, axis]
            stack[depth, k, axis] = midpoint if corner == first_corner else value
            stack[depth + 1, k, axis] = midpoint if corner == second_corner else value
