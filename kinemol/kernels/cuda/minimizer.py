"""The restraint minimiser on a GPU: the iterations of the CPU kernel, for all points of all frames at once.

A program is one warp that owns `BLOCK_SIZE` consecutive points of one frame. Each point gathers its own forces in a
fixed order, with no floating-point atomics, so a frame's result does not depend on the run or on the other frames.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from kinemol.kernels.cuda import LAUNCH_OPTIONS
from kinemol.kernels.cuda.vectors import (
    Block,
    Vector,
    add_scaled_vector,
    cross,
    dot,
    load_displacement,
    load_vector,
    scale_vector,
    store_vector,
    subtract_vectors,
)
from kinemol.kernels.minimizer import MinimizerSettings, Restraints, compute_descent_schedule
from kinemol.utils.arrays import Array

BLOCK_SIZE = tl.constexpr(32)
# A folded protein has at most about 25 atoms, or 45 Cα, within the search radius. More count as a violation.
MAX_NEIGHBORS = tl.constexpr(64)


@triton.jit
def _locate_program(item_count: Block) -> tuple[Block, Block, Block]:
    """Return this program's frame, the indices of its items in that frame, and which of them exist."""
    block_count = tl.cdiv(item_count, BLOCK_SIZE)
    indices = tl.program_id(0) % block_count * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    return (tl.program_id(0) // block_count).to(tl.int64), indices, indices < item_count


@triton.jit
def _store_bounds(bounds: Block, position: Vector, mask: Block) -> None:
    """Write the lower and the upper corner of the box around this program's points."""
    for axis in tl.static_range(3):
        tl.store(bounds + 6 * tl.program_id(0) + axis, tl.min(tl.where(mask, position[axis], 1e30), 0))
        tl.store(bounds + 6 * tl.program_id(0) + 3 + axis, tl.max(tl.where(mask, position[axis], -1e30), 0))


@triton.jit(do_not_specialize=["point_count"])
def _compute_bounds(xyz: Block, bounds: Block, point_count: Block) -> None:
    frame, points, mask = _locate_program(point_count)
    _store_bounds(bounds, load_vector(xyz + 3 * frame * point_count, points, mask), mask)


@triton.jit
def _compute_squared_box_distance(first: Block, second: Block) -> Block:
    squared_distance = 0.0
    for axis in tl.static_range(3):
        below = tl.load(first + axis) - tl.load(second + 3 + axis)
        above = tl.load(second + axis) - tl.load(first + 3 + axis)
        gap = tl.maximum(tl.maximum(below, above), 0.0)
        squared_distance += gap * gap
    return squared_distance


@triton.jit(do_not_specialize=["point_count", "iteration", "is_forced"])
def _list_contacts(
    xyz: Block,
    bounds: Block,
    spheres: Block,
    exclusion_starts: Block,
    exclusions: Block,
    listed_xyz: Block,
    contacts: Block,
    limits: Block,
    contact_counts: Block,
    overflows: Block,
    staleness: Block,
    search_radius: Block,
    skin: Block,
    slack: Block,
    point_count: Block,
    iteration: Block,
    is_forced: Block,
) -> None:
    """Rebuild the repelling pairs of each frame whose list is stale, and the distance that each pair must keep.

    `staleness` is (iterations + 2, frames, 2): the count of far-moved points, and the age of the list.
    """
    frame, points, mask = _locate_program(point_count)
    block_count = tl.cdiv(point_count, BLOCK_SIZE)
    frame_count = tl.num_programs(0) // block_count
    staleness += 2 * (iteration * frame_count + frame)
    age = tl.load(staleness + 1)
    is_stale = (tl.load(staleness) * age > point_count // 8 + 4) | (is_forced != 0)
    tl.store(staleness + 2 * frame_count + 1, tl.where(is_stale, 1, age + 1))
    if is_stale:
        xyz += 3 * frame * point_count
        rows = frame * point_count * MAX_NEIGHBORS + points
        position = load_vector(xyz, points, mask)
        store_vector(listed_xyz, frame * point_count + points, position, mask)
        candidate_count = tl.zeros_like(points)
        for block in range(block_count):
            other_bounds = bounds + 6 * (frame * block_count + block)
            if (
                _compute_squared_box_distance(bounds + 6 * tl.program_id(0), other_bounds)
                < search_radius * search_radius
            ):
                for offset in range(BLOCK_SIZE):
                    other = block * BLOCK_SIZE + offset + tl.zeros_like(points)
                    delta = subtract_vectors(position, load_vector(xyz, other, other < point_count))
                    is_close = mask & (dot(delta, delta) < search_radius * search_radius)
                    is_close &= (other < point_count) & (other != points)
                    tl.store(
                        contacts + rows + candidate_count * point_count,
                        other,
                        is_close & (candidate_count < MAX_NEIGHBORS),
                    )
                    candidate_count += is_close.to(tl.int32)
        tl.store(overflows + frame * point_count + points, candidate_count > MAX_NEIGHBORS, mask)
        candidate_count = tl.minimum(candidate_count, MAX_NEIGHBORS)
        tl.debug_barrier()

        first_exclusion = tl.load(exclusion_starts + points, mask, other=0)
        exclusion_count = tl.load(exclusion_starts + points + 1, mask, other=0) - first_exclusion
        max_exclusion_count = tl.max(exclusion_count, 0)
        sphere = spheres + 5 * points
        contact_count = tl.zeros_like(points)
        for slot in range(tl.max(candidate_count, 0)):
            is_contact = slot < candidate_count
            partner = tl.load(contacts + rows + slot * point_count, is_contact, other=0)
            for entry in range(max_exclusion_count):
                is_contact &= (
                    tl.load(exclusions + first_exclusion + entry, entry < exclusion_count, other=-1) != partner
                )
            partner_sphere = spheres + 5 * partner
            reference = subtract_vectors(load_vector(sphere, 0, is_contact), load_vector(partner_sphere, 0, is_contact))
            floor = tl.minimum(tl.load(sphere + 4, is_contact, other=0), tl.load(partner_sphere + 4))
            radius_sum = tl.load(sphere + 3, is_contact, other=0) + tl.load(partner_sphere + 3)
            limit = tl.minimum(tl.maximum(slack * tl.sqrt(dot(reference, reference)), floor), radius_sum)
            separation = subtract_vectors(position, load_vector(xyz, partner, is_contact))
            is_contact &= dot(separation, separation) < (limit + skin) * (limit + skin)
            tl.store(contacts + rows + contact_count * point_count, partner, is_contact)
            tl.store(limits + rows + contact_count * point_count, limit, is_contact)
            contact_count += is_contact.to(tl.int32)
        tl.store(contact_counts + frame * point_count + points, contact_count, mask)


@triton.jit(do_not_specialize=["point_count", "dihedral_count"])
def _evaluate_dihedrals(
    xyz: Block,
    quadruples: Block,
    parameters: Block,
    targets: Block,
    output: Block,
    point_count: Block,
    dihedral_count: Block,
    find_violations: tl.constexpr,
) -> None:
    """Write each dihedral's four forces to `output`, or with `find_violations`, flags on the violated axes."""
    frame, terms, mask = _locate_program(dihedral_count)
    xyz += 3 * frame * point_count
    second = tl.load(quadruples + 4 * terms + 1, mask, other=0)
    third = tl.load(quadruples + 4 * terms + 2, mask, other=0)
    f = load_displacement(xyz, second, tl.load(quadruples + 4 * terms, mask, other=0), mask)
    g = load_displacement(xyz, third, second, mask)
    h = load_displacement(xyz, third, tl.load(quadruples + 4 * terms + 3, mask, other=0), mask)
    a = cross(f, g)
    b = cross(h, g)
    rows = frame * dihedral_count + terms
    target_sin = tl.load(targets + 2 * rows, mask, other=0)
    target_cos = tl.load(targets + 2 * rows + 1, mask, other=0)
    gg = dot(g, g) + 1e-4
    sin = -dot(f, b) * tl.sqrt(gg)
    cos = dot(a, b)
    agreement = sin * target_sin + cos * target_cos
    if find_violations:
        min_cos = tl.load(parameters + 2 * terms + 1, mask, other=0)
        is_violated = mask & (agreement < min_cos * tl.sqrt(dot(a, a) * dot(b, b)))
        tl.store(output + frame * point_count + second, is_violated, is_violated)
        tl.store(output + frame * point_count + third, is_violated, is_violated)
    else:
        aa = dot(a, a) + 0.1
        bb = dot(b, b) + 0.1
        deviation = (sin * target_cos - cos * target_sin) / tl.sqrt(aa * bb)
        deviation = tl.where(agreement < 0, tl.where(deviation > 0, 1.0, -1.0), deviation)
        torque = tl.load(parameters + 2 * terms, mask, other=0) * deviation * tl.sqrt(gg)
        first_force = scale_vector(torque / aa, a)
        last_force = scale_vector(-torque / bb, b)
        axis_force = add_scaled_vector(scale_vector(dot(f, g) / gg, first_force), dot(h, g) / gg, last_force)
        store_vector(output, 4 * rows, first_force, mask)
        store_vector(output, 4 * rows + 1, subtract_vectors(scale_vector(-1.0, axis_force), first_force), mask)
        store_vector(output, 4 * rows + 2, subtract_vectors(axis_force, last_force), mask)
        store_vector(output, 4 * rows + 3, last_force, mask)


@triton.jit
def _load_incidence(starts: Block, points: Block, mask: Block) -> tuple[Block, Block]:
    """Return the first entry and the entry count of each point's row of a CSR pattern."""
    first = tl.load(starts + points, mask, other=0)
    return first, tl.load(starts + points + 1, mask, other=0) - first


@triton.jit
def _measure_distance(
    xyz: Block, position: Vector, pairs: Block, ranges: Block, entry: Block, mask: Block
) -> tuple[Vector, Block, Block, Block]:
    """Return a restraint's separation vector, its length, the way back into its range, and its row of `ranges`."""
    member = tl.load(entry, mask, other=0)
    separation = subtract_vectors(position, load_vector(xyz, tl.load(pairs + (member ^ 1), mask, other=0), mask))
    length = tl.sqrt(dot(separation, separation) + 1e-8)
    row = ranges + 4 * (member // 2)
    allowed = tl.minimum(tl.maximum(length, tl.load(row, mask, other=0)), tl.load(row + 1, mask, other=0))
    return separation, length, tl.where(mask, allowed - length, 0.0), row


@triton.jit(do_not_specialize=["point_count", "dihedral_count", "iteration"])
def _take_step(
    xyz: Block,
    next_xyz: Block,
    velocities: Block,
    initial_xyz: Block,
    tether_targets: Block,
    listed_xyz: Block,
    bounds: Block,
    pairs: Block,
    ranges: Block,
    distance_starts: Block,
    distance_entries: Block,
    dihedral_starts: Block,
    dihedral_entries: Block,
    dihedral_forces: Block,
    contacts: Block,
    limits: Block,
    contact_counts: Block,
    tethers: Block,
    step_sizes: Block,
    staleness: Block,
    momentum: Block,
    remaining_ramp: Block,
    repulsion: Block,
    max_stretch: Block,
    skin: Block,
    point_count: Block,
    dihedral_count: Block,
    iteration: Block,
) -> None:
    """Take one heavy-ball step from `xyz` to `next_xyz`."""
    frame, points, mask = _locate_program(point_count)
    rows = frame * point_count + points
    xyz += 3 * frame * point_count
    position = load_vector(xyz, points, mask)

    tether_target = load_vector(tether_targets, rows, mask)
    stretch = add_scaled_vector(
        subtract_vectors(tether_target, position),
        remaining_ramp,
        subtract_vectors(load_vector(initial_xyz, rows, mask), tether_target),
    )
    tether = tl.load(tethers + points, mask, other=0)
    force = scale_vector(tether * max_stretch / tl.maximum(max_stretch, tl.sqrt(dot(stretch, stretch))), stretch)

    first, count = _load_incidence(distance_starts, points, mask)
    for slot in range(tl.max(count, 0)):
        entry = distance_entries + first + slot
        separation, length, correction, row = _measure_distance(xyz, position, pairs, ranges, entry, slot < count)
        force = add_scaled_vector(force, tl.load(row + 2, slot < count, other=0) * correction / length, separation)

    first, count = _load_incidence(dihedral_starts, points, mask)
    for slot in range(tl.max(count, 0)):
        member = tl.load(dihedral_entries + first + slot, slot < count, other=0)
        force = add_scaled_vector(
            force, 1.0, load_vector(dihedral_forces, 4 * frame * dihedral_count + member, slot < count)
        )

    count = tl.load(contact_counts + rows, mask, other=0)
    for slot in range(tl.max(count, 0)):
        contact = (frame * MAX_NEIGHBORS + slot) * point_count + points
        delta = subtract_vectors(
            position, load_vector(xyz, tl.load(contacts + contact, slot < count, other=0), slot < count)
        )
        overlap = tl.load(limits + contact, slot < count, other=0) * tl.rsqrt(dot(delta, delta) + 1e-8) - 1
        force = add_scaled_vector(force, repulsion * tl.maximum(overlap, 0.0), delta)

    step_size = tl.load(step_sizes + points, mask, other=0) * (1 + momentum) / 2
    velocity = add_scaled_vector(scale_vector(momentum, load_vector(velocities, rows, mask)), step_size, force)
    velocity = scale_vector(skin / 3 / tl.maximum(skin / 3, tl.sqrt(dot(velocity, velocity))), velocity)
    position = add_scaled_vector(position, 1.0, velocity)
    store_vector(velocities, rows, velocity, mask)
    store_vector(next_xyz, rows, position, mask)
    _store_bounds(bounds, position, mask)

    drift = subtract_vectors(position, load_vector(listed_xyz, rows, mask))
    stale_count = tl.sum((mask & (dot(drift, drift) > 0.6 * skin * skin)).to(tl.int32), 0)
    frame_count = tl.num_programs(0) // tl.cdiv(point_count, BLOCK_SIZE)
    tl.atomic_add(staleness + 2 * ((iteration + 1) * frame_count + frame), stale_count, stale_count > 0, sem="relaxed")


@triton.jit(do_not_specialize=["point_count"])
def _find_pair_violations(
    xyz: Block,
    pairs: Block,
    ranges: Block,
    distance_starts: Block,
    distance_entries: Block,
    contacts: Block,
    contact_counts: Block,
    step_sizes: Block,
    violations: Block,
    clash_distance: Block,
    point_count: Block,
) -> None:
    """Flag the points with a violated distance restraint or a clash."""
    frame, points, mask = _locate_program(point_count)
    rows = frame * point_count + points
    xyz += 3 * frame * point_count
    position = load_vector(xyz, points, mask)
    is_violated = points < 0
    first, count = _load_incidence(distance_starts, points, mask)
    for slot in range(tl.max(count, 0)):
        entry = distance_entries + first + slot
        measured = _measure_distance(xyz, position, pairs, ranges, entry, slot < count)
        is_violated |= tl.abs(measured[2]) > tl.load(measured[3] + 3, slot < count, other=0)
    count = tl.where(tl.load(step_sizes + points, mask, other=0) > 0, tl.load(contact_counts + rows, mask, other=0), 0)
    for slot in range(tl.max(count, 0)):
        partner = tl.load(contacts + (frame * MAX_NEIGHBORS + slot) * point_count + points, slot < count, other=0)
        delta = subtract_vectors(position, load_vector(xyz, partner, slot < count))
        is_free = tl.load(step_sizes + partner, slot < count, other=0) > 0
        is_violated |= is_free & (dot(delta, delta) < clash_distance * clash_distance)
    tl.store(violations + rows, is_violated, is_violated)


def _build_incidence(members: Array, point_count: int) -> tuple[Array, Array]:
    """Return, as a CSR pattern, the flat indices into `members` (terms, arity) at which each point appears."""
    counts = np.bincount(members.ravel(), minlength=point_count)
    return np.append(0, counts.cumsum()), np.argsort(members.ravel(), kind="stable")


def minimize_frames(
    xyz: Tensor, tether_targets: Tensor, dihedral_targets: Tensor, restraints: Restraints, settings: MinimizerSettings
) -> tuple[Tensor, Tensor]:
    """Minimise the restraint energy of every frame.

    Args:
        xyz: Initial coordinates in Å, (frames, points, 3), in float32.
        tether_targets: The end points of the tethers, with the same shape.
        dihedral_targets: Sine and cosine of each restrained dihedral, (frames, dihedrals, 2).
        restraints: The terms of the energy, on the host.
        settings: The settings of the descent.

    Returns:
        The new coordinates, and a (frames, points) mask of the points that violate a restraint.
    """
    frame_count, point_count, _ = xyz.shape
    dihedral_count = len(restraints.quadruples)

    def upload(values: Array) -> Tensor:
        dtype = np.float32 if values.dtype.kind == "f" else np.int32
        return torch.from_numpy(values.astype(dtype)).to(xyz.device)

    pairs, ranges, quadruples, dihedral_parameters, spheres, exclusion_starts, exclusions, tethers, step_sizes = map(
        upload, restraints
    )
    distance_incidence = [upload(x) for x in _build_incidence(restraints.pairs, point_count)]
    dihedral_incidence = [upload(x) for x in _build_incidence(restraints.quadruples, point_count)]
    point_grid = (frame_count * triton.cdiv(point_count, BLOCK_SIZE.value),)
    dihedral_grid = (frame_count * triton.cdiv(dihedral_count, BLOCK_SIZE.value),)
    search_radius = 2 * float(restraints.spheres[:, 3].max()) + settings.skin_angstrom

    initial_xyz, tether_targets, dihedral_targets = (
        xyz.contiguous(),
        tether_targets.contiguous(),
        dihedral_targets.contiguous(),
    )
    xyz = initial_xyz.clone()
    next_xyz, listed_xyz, velocities = torch.empty_like(xyz), torch.empty_like(xyz), torch.zeros_like(xyz)
    bounds = xyz.new_empty(*point_grid, 6)
    dihedral_forces = xyz.new_empty(frame_count, dihedral_count, 4, 3)
    limits = xyz.new_empty(frame_count, MAX_NEIGHBORS.value, point_count)
    contacts = torch.empty_like(limits, dtype=torch.int32)
    contact_counts = pairs.new_empty(frame_count, point_count)
    staleness = pairs.new_zeros(settings.iteration_count + 2, frame_count, 2)
    violations = torch.empty_like(contact_counts, dtype=torch.bool)

    def list_contacts(xyz: Tensor, iteration: int, is_forced: bool) -> None:
        """Also resets `violations` to the points whose list overflows."""
        _list_contacts[point_grid](
            xyz,
            bounds,
            spheres,
            exclusion_starts,
            exclusions,
            listed_xyz,
            contacts,
            limits,
            contact_counts,
            violations,
            staleness,
            search_radius,
            settings.skin_angstrom,
            settings.min_distance_ratio,
            point_count,
            iteration,
            int(is_forced),
            **LAUNCH_OPTIONS,
        )

    def evaluate_dihedrals(xyz: Tensor, output: Tensor) -> None:
        if dihedral_count:
            _evaluate_dihedrals[dihedral_grid](
                xyz, quadruples, dihedral_parameters, dihedral_targets, output, point_count, dihedral_count,
                find_violations=output is violations, **LAUNCH_OPTIONS,
            )  # fmt: skip

    with torch.cuda.device_of(xyz):
        _compute_bounds[point_grid](xyz, bounds, point_count, **LAUNCH_OPTIONS)
        for iteration in range(settings.iteration_count):
            list_contacts(xyz, iteration, is_forced=iteration == 0)
            evaluate_dihedrals(xyz, dihedral_forces)
            remaining_ramp, momentum = compute_descent_schedule.py_func(settings, iteration)
            _take_step[point_grid](
                xyz,
                next_xyz,
                velocities,
                initial_xyz,
                tether_targets,
                listed_xyz,
                bounds,
                pairs,
                ranges,
                *distance_incidence,
                *dihedral_incidence,
                dihedral_forces,
                contacts,
                limits,
                contact_counts,
                tethers,
                step_sizes,
                staleness,
                momentum,
                remaining_ramp,
                settings.repulsion_stiffness,
                settings.max_tether_stretch_angstrom,
                settings.skin_angstrom,
                point_count,
                dihedral_count,
                iteration,
                **LAUNCH_OPTIONS,
            )
            xyz, next_xyz = next_xyz, xyz
        list_contacts(xyz, settings.iteration_count, is_forced=True)
        evaluate_dihedrals(xyz, violations)
        _find_pair_violations[point_grid](
            xyz, pairs, ranges, *distance_incidence, contacts, contact_counts, step_sizes, violations,
            settings.clash_angstrom, point_count, **LAUNCH_OPTIONS,
        )  # fmt: skip
    return xyz, violations
