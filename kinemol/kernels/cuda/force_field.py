"""The pair and bonded terms of CGSchNet on a GPU. A program is one bead of one replica.

Every array has a fixed shape and nothing is read back to the host, so a step can be recorded as a CUDA graph. Each bead
lists all its neighbours and gathers from them, which needs no atomics and no array of pairs × width.
"""

import triton
import triton.language as tl

from kinemol.kernels.cuda.vectors import (
    Block,
    add_scaled_vector,
    cross,
    dot,
    load_displacement,
    scale_vector,
    store_vector,
)


@triton.jit
def list_neighbors(
    xyz: Block,
    neighbors: Block,
    distances: Block,
    slopes: Block,
    neighbor_counts: Block,
    volumes: Block,
    cutoff: Block,
    volume_unit: Block,
    bead_count: Block,
    capacity: tl.constexpr,
) -> None:
    """List the beads within `cutoff` with their distances and zeroed `slopes`, and compute the signed `volumes`.

    `neighbor_counts` may exceed `capacity`; only the first `capacity` neighbours are then stored.
    """
    row = tl.program_id(0).to(tl.int64)
    bead = row % bead_count
    count = 0
    for first in range(0, bead_count, 64):
        others = first + tl.arange(0, 64)
        mask = (others < bead_count) & (others != bead)
        delta = load_displacement(xyz, row + tl.zeros_like(others), row - bead + others, mask)
        distance = tl.sqrt(dot(delta, delta))
        is_neighbor = mask & (distance < cutoff)
        slots = count + tl.cumsum(is_neighbor.to(tl.int32), 0) - 1
        is_stored = is_neighbor & (slots < capacity)
        tl.store(neighbors + row * capacity + slots, row - bead + others, is_stored)
        tl.store(distances + row * capacity + slots, distance, is_stored)
        tl.store(slopes + row * capacity + slots, 0.0, is_stored)
        count += tl.sum(is_neighbor.to(tl.int32), 0)
    tl.store(neighbor_counts + row, count)
    has_volume = bead + 3 < bead_count
    a = load_displacement(xyz, row, row + 1, has_volume)
    b = load_displacement(xyz, row + 1, row + 2, has_volume)
    c = load_displacement(xyz, row + 2, row + 3, has_volume)
    tl.store(volumes + row, dot(cross(a, b), c) / volume_unit)


@triton.jit
def convolve_neighbors(
    spline: Block,
    neighbors: Block,
    distances: Block,
    neighbor_counts: Block,
    inputs: Block,
    output: Block,
    features: Block,
    slopes: Block,
    knots_per_angstrom: Block,
    interval_count: tl.constexpr,
    capacity: tl.constexpr,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    tile_size: tl.constexpr,
    is_backward: tl.constexpr,
) -> None:
    """Sum the neighbours' rows of `inputs` through the filter `spline` (intervals + 3, width) into `output`.

    The convolution is symmetric, so it is its own backward pass. There, `inputs` is the gradient of the sums,
    `features` is the forward pass's input, and the energy's derivative by each pair's distance is added to `slopes`.
    """
    row = tl.program_id(0).to(tl.int64)
    channels = tl.arange(0, padded_width)[None, :]
    in_width = channels < width
    count = tl.minimum(tl.load(neighbor_counts + row), capacity)
    total = tl.zeros((tile_size, padded_width), tl.float32)
    if is_backward:
        own_input = tl.load(inputs + row * width + channels, in_width, other=0)
        own_features = tl.load(features + row * width + channels, in_width, other=0)
    for first in range(0, count, tile_size):
        slots = first + tl.arange(0, tile_size)[:, None]
        exists = slots < count
        mask = exists & in_width
        entries = row * capacity + slots
        others = tl.load(neighbors + entries, exists, other=0) * width + channels
        position = tl.load(distances + entries, exists, other=0) * knots_per_angstrom
        knot = tl.minimum(position.to(tl.int32), interval_count - 1)
        t = position - knot
        s = 1 - t
        coefficients = spline + knot * width + channels
        c0 = tl.load(coefficients, mask, other=0)
        c1 = tl.load(coefficients + width, mask, other=0)
        c2 = tl.load(coefficients + 2 * width, mask, other=0)
        c3 = tl.load(coefficients + 3 * width, mask, other=0)
        value = s * s * s * (1 / 6) * c0 + (2 / 3 - t * t * (1 - 0.5 * t)) * c1
        value += (2 / 3 - s * s * (1 - 0.5 * s)) * c2 + t * t * t * (1 / 6) * c3
        other_input = tl.load(inputs + others, mask, other=0)
        total += value * other_input
        if is_backward:
            derivative = -0.5 * s * s * c0 + t * (1.5 * t - 2) * c1 + s * (2 - 1.5 * s) * c2 + 0.5 * t * t * c3
            product = own_input * tl.load(features + others, mask, other=0) + other_input * own_features
            slope = tl.sum(derivative * product, 1, keep_dims=True) * knots_per_angstrom
            # Only this program adds to the entry. An atomic add, unlike a load and a store, does not wait for memory.
            tl.atomic_add(slopes + entries, slope, exists, sem="relaxed")
    tl.store(output + row * width + channels, tl.sum(total, 0, keep_dims=True), in_width)


@triton.jit
def compute_forces(
    xyz: Block,
    neighbors: Block,
    distances: Block,
    slopes: Block,
    neighbor_counts: Block,
    volume_slopes: Block,
    network_energies: Block,
    bonds: Block,
    angles: Block,
    dihedrals: Block,
    repulsion: Block,
    forces: Block,
    energies: Block,
    cutoff: Block,
    volume_unit: Block,
    min_bond: Block,
    max_bond: Block,
    bead_count: Block,
    capacity: tl.constexpr,
    dihedral_order: tl.constexpr,
) -> None:
    """Add the priors to the network's derivatives, and write each bead's force and its part of the energy.

    The energy is NaN if the bead's bond is outside (`min_bond`, `max_bond`) or its neighbour list has overflowed.
    """
    row = tl.program_id(0).to(tl.int64)
    bead = row % bead_count
    count = tl.load(neighbor_counts + row)

    # The bead is member `role` of the bond, angle and dihedral that begin at bead `first`.
    role = tl.arange(0, 4)
    first = bead - role
    has_bond = (first >= 0) & (first + 1 < bead_count)
    has_angle = (first >= 0) & (first + 2 < bead_count)
    has_dihedral = (first >= 0) & (first + 3 < bead_count)
    a = load_displacement(xyz, row - role, row - role + 1, has_bond)
    b = load_displacement(xyz, row - role + 1, row - role + 2, has_angle)
    c = load_displacement(xyz, row - role + 2, row - role + 3, has_dihedral)
    aa = tl.where(has_bond, dot(a, a), 1.0)
    bb = tl.where(has_angle, dot(b, b), 1.0)

    length = tl.sqrt(aa)
    stiffness = tl.load(bonds + 2 * first, has_bond, other=0)
    stretch = length - tl.load(bonds + 2 * first + 1, has_bond, other=0)
    is_stable = ~has_bond | ((length > min_bond) & (length < max_bond))
    energy = tl.where(is_stable & (count <= capacity), 0.5 * stiffness * stretch * stretch, float("nan"))
    gradient_a = scale_vector(stiffness * stretch / length, a)

    inverse_lengths = 1 / tl.sqrt(aa * bb)
    cosine = -dot(a, b) * inverse_lengths
    straight_wall = tl.load(angles + 2 * first, has_angle, other=0)
    folded_wall = tl.load(angles + 2 * first + 1, has_angle, other=0)
    energy -= straight_wall * tl.log(1 + cosine) + folded_wall * tl.log(1 - cosine)
    cosine_slope = folded_wall / (1 - cosine) - straight_wall / (1 + cosine)
    gradient_a = add_scaled_vector(
        add_scaled_vector(gradient_a, -cosine_slope * inverse_lengths, b), -cosine_slope * cosine / aa, a
    )
    gradient_b = add_scaled_vector(scale_vector(-cosine_slope * inverse_lengths, a), -cosine_slope * cosine / bb, b)

    m = cross(a, b)
    n = cross(b, c)
    mm = tl.where(has_dihedral, dot(m, m), 1.0)
    nn = tl.where(has_dihedral, dot(n, n), 1.0)
    cos = dot(m, n) / tl.sqrt(mm * nn)
    sin = tl.sqrt(bb) * dot(a, n) / tl.sqrt(mm * nn)
    multiple_cos, multiple_sin = cos, sin
    angle_slope = tl.zeros_like(cos)
    for multiple in tl.static_range(dihedral_order):
        cos_weight = tl.load(dihedrals + 2 * (first * dihedral_order + multiple), has_dihedral, other=0)
        sin_weight = tl.load(dihedrals + 2 * (first * dihedral_order + multiple) + 1, has_dihedral, other=0)
        energy += cos_weight * multiple_cos + sin_weight * multiple_sin
        angle_slope += (multiple + 1) * (sin_weight * multiple_cos - cos_weight * multiple_sin)
        multiple_cos, multiple_sin = multiple_cos * cos - multiple_sin * sin, multiple_sin * cos + multiple_cos * sin
    along_m = angle_slope * tl.sqrt(bb) / mm
    along_n = angle_slope * tl.sqrt(bb) / nn
    volume_slope = tl.load(volume_slopes + row - role, has_dihedral, other=0) / volume_unit
    gradient_a = add_scaled_vector(add_scaled_vector(gradient_a, along_m, m), volume_slope, n)
    gradient_b = add_scaled_vector(
        add_scaled_vector(gradient_b, -along_m * dot(a, b) / bb, m), -along_n * dot(c, b) / bb, n
    )
    gradient_b = add_scaled_vector(gradient_b, volume_slope, cross(c, a))
    gradient_c = add_scaled_vector(scale_vector(along_n, n), volume_slope, m)

    # Bond vector k runs from member k to member k + 1.
    bonded = scale_vector((role == 0).to(tl.float32) - (role == 1).to(tl.float32), gradient_a)
    bonded = add_scaled_vector(bonded, (role == 1).to(tl.float32) - (role == 2).to(tl.float32), gradient_b)
    bonded = add_scaled_vector(bonded, (role == 2).to(tl.float32) - (role == 3).to(tl.float32), gradient_c)
    force = (tl.sum(bonded[0], 0), tl.sum(bonded[1], 0), tl.sum(bonded[2], 0))
    bead_energy = tl.load(network_energies + row) + tl.sum(tl.where(role == 0, energy, 0.0), 0)

    count = tl.minimum(count, capacity)
    for first_slot in range(0, count, 32):
        slots = first_slot + tl.arange(0, 32)
        exists = slots < count
        others = tl.load(neighbors + row * capacity + slots, exists, other=0)
        distance = tl.load(distances + row * capacity + slots, exists, other=1)
        repels = exists & (tl.abs(others - row) > 1)
        squared = distance * distance
        wall = tl.load(repulsion + bead) * tl.load(repulsion + others - (row - bead), repels, other=0)
        wall /= squared * squared * squared
        switch = 1 - squared / (cutoff * cutoff)
        slope = tl.load(slopes + row * capacity + slots, exists, other=0)
        slope -= wall * switch * (6 * switch / distance + 4 * distance / (cutoff * cutoff))
        pair_force = scale_vector(slope / distance, load_displacement(xyz, row + tl.zeros_like(slots), others, exists))
        force = add_scaled_vector(
            force, 1.0, (tl.sum(pair_force[0], 0), tl.sum(pair_force[1], 0), tl.sum(pair_force[2], 0))
        )
        bead_energy += 0.5 * tl.sum(wall * switch * switch, 0)
    store_vector(forces, row, force, row >= 0)
    tl.store(energies + row, bead_energy)
