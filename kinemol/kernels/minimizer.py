"""A compiled minimiser for distances, dihedrals, soft spheres and tethers. Each frame runs on one thread."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from kinemol.kernels.jit import jit_fastmath_inner, jit_fastmath_kernel
from kinemol.kernels.vectors import add_to_row, cross, dot, get_displacement, subtract_rows
from kinemol.utils.arrays import Array, DeviceArray
from kinemol.utils.parallel import map_in_threads


class Restraints(NamedTuple):
    """The terms of the objective, with lengths in Å.

    Only the ratios of the stiffnesses matter, because each point's step is divided by the sum of its stiffnesses.
    """

    pairs: Array  # (distances, 2) point indices
    ranges: Array  # (distances, 4): minimum, maximum, stiffness, and the tolerance beyond which it is a violation
    quadruples: Array  # (dihedrals, 4) point indices
    turning: Array  # (dihedrals, 2): stiffness, and the cosine of the deviation beyond which it is a violation
    spheres: Array  # (points, 5): reference x, y and z, radius, and the lower bound of any pair's minimum distance
    exempt_starts: Array  # the CSR row pointers of the pairs that do not repel
    exempt: Array  # their CSR column indices
    tethers: Array  # (points,) stiffness of the tether to the goal
    steps: Array  # (points,) step size; zero fixes a point


class MinimizerSettings(NamedTuple):
    """The schedule and the constants of the descent."""

    iteration_count: int
    ramp_iteration_count: int  # the tethers move from the initial positions to the goals in this many iterations
    momentum: float
    repulsion_stiffness: float
    min_distance_ratio: float  # a pair's minimum distance, as a fraction of its distance in the reference
    max_tether_stretch_angstrom: float  # a tether's force is constant beyond this stretch
    skin_angstrom: float  # the margin of the contact list
    clash_angstrom: float  # a repelling pair of movable points closer than this is a violation


def build_restraints(
    distance_indices: Array,
    distance_parameters: Array,
    dihedral_indices: Array,
    dihedral_parameters: Array,
    spheres: Array,
    exclusions: sparse.csr_array,
    tether_stiffness: Array,
    is_movable: Array,
    repulsion_stiffness: float,
) -> Restraints:
    """Convert the terms to the kernel's types, and give each movable point its largest stable step size.

    Args:
        distance_indices: Becomes `Restraints.pairs`.
        distance_parameters: Becomes `Restraints.ranges`.
        dihedral_indices: Becomes `Restraints.quadruples`.
        dihedral_parameters: Becomes `Restraints.turning`.
        spheres: Becomes `Restraints.spheres`.
        exclusions: The pattern of the pairs that do not repel, with shape (points, points).
        tether_stiffness: Becomes `Restraints.tethers`.
        is_movable: Whether each point may move, with shape (points,).
        repulsion_stiffness: The value that `MinimizerSettings` will have.
    """
    point_count = len(spheres)
    distance_stiffness = np.bincount(distance_indices.ravel(), distance_parameters[:, 2].repeat(2), point_count)
    dihedral_weights = np.outer(dihedral_parameters[:, 0], [1.0, 2.5, 2.5, 1.0])
    dihedral_stiffness = np.bincount(dihedral_indices.ravel(), dihedral_weights.ravel(), point_count)
    total_stiffness = distance_stiffness + tether_stiffness + 4 * repulsion_stiffness + dihedral_stiffness
    return Restraints(
        pairs=np.ascontiguousarray(distance_indices, np.uint32),
        ranges=np.ascontiguousarray(distance_parameters, np.float32),
        quadruples=np.ascontiguousarray(dihedral_indices, np.uint32),
        turning=np.ascontiguousarray(dihedral_parameters, np.float32),
        spheres=np.ascontiguousarray(spheres, np.float32),
        exempt_starts=np.ascontiguousarray(exclusions.indptr, np.uint32),
        exempt=np.ascontiguousarray(exclusions.indices, np.uint32),
        tethers=np.ascontiguousarray(tether_stiffness, np.float32),
        steps=np.ascontiguousarray(2.0 * is_movable / total_stiffness, np.float32),
    )


def minimize_restraints(
    xyz: DeviceArray,
    goals: DeviceArray,
    dihedral_targets: DeviceArray,
    is_active: Array | None,
    restraints: Restraints,
    settings: MinimizerSettings,
) -> tuple[DeviceArray, DeviceArray]:
    """Minimise the restraint energy of each frame, on the CPU for arrays and on the GPU for tensors.

    Args:
        xyz: The initial coordinates in Å, with shape (frames, points, 3).
        goals: The positions that the tethers pull towards, with the same shape.
        dihedral_targets: The sine and cosine of each target angle, with shape (frames, dihedrals, 2).
        is_active: The points that move, with shape (frames, points), or None for all. The GPU requires None.
        restraints: The terms of the objective.
        settings: The schedule of the descent.

    Returns:
        The new coordinates, and whether each point is in a violated term, with shape (frames, points).
    """
    if not isinstance(xyz, np.ndarray):
        from kinemol.kernels.cuda.minimizer import minimize_frames

        assert is_active is None
        return minimize_frames(xyz, goals, dihedral_targets, restraints, settings)
    is_active = np.ones(xyz.shape[:2], dtype=bool) if is_active is None else np.array(is_active, dtype=bool, order="C")
    xyz, goals, dihedral_targets = (
        np.array(values, dtype=np.float32, order="C") for values in (xyz, goals, dihedral_targets)
    )
    is_violated = np.zeros(xyz.shape[:2], dtype=bool)

    def minimize_frame(frame: int) -> None:
        _minimize_frame(
            xyz[frame],
            goals[frame],
            dihedral_targets[frame],
            is_active[frame],
            is_violated[frame],
            restraints,
            settings,
        )

    map_in_threads(minimize_frame, range(len(xyz)))
    return xyz, is_violated


@jit_fastmath_inner
def compute_descent_schedule(settings: MinimizerSettings, iteration: int) -> tuple[float, float]:
    """Return the remaining fraction of the tethers' ramp, and the momentum, at `iteration`.

    The momentum decreases over the last quarter of the iterations, which damps the bond oscillations.
    """
    ramp_weight = max(0.0, 1 - (iteration + 1) / max(settings.ramp_iteration_count, 1))
    momentum = settings.momentum * min(1.0, 0.4 + 2.4 * (1 - iteration / settings.iteration_count))
    return ramp_weight, momentum


@jit_fastmath_kernel
def _minimize_frame(
    xyz: Array,
    goals: Array,
    dihedral_targets: Array,
    is_active: Array,
    is_violated: Array,
    restraints: Restraints,
    settings: MinimizerSettings,
) -> None:
    """Run heavy-ball descent on one frame in place, and mark the violations that remain."""
    active_points = _select_active_terms(np.arange(len(xyz), dtype=np.uint32).reshape(-1, 1), is_active)
    distance_terms = _select_active_terms(restraints.pairs, is_active)
    dihedral_terms = _select_active_terms(restraints.quadruples, is_active)
    initial_xyz = xyz.copy()
    listed_xyz = xyz.copy()
    forces = np.zeros_like(xyz)
    velocities = np.zeros_like(xyz)
    contacts, min_distances = _list_contacts(xyz, is_active, restraints, settings)
    max_stretch = np.float32(settings.max_tether_stretch_angstrom)
    list_age = 0
    for iteration in range(settings.iteration_count):
        _add_distance_forces(xyz, forces, distance_terms, restraints.pairs, restraints.ranges)
        _add_dihedral_forces(xyz, forces, dihedral_terms, restraints.quadruples, restraints.turning, dihedral_targets)
        _add_repulsion_forces(xyz, forces, contacts, min_distances, np.float32(settings.repulsion_stiffness))
        schedule = compute_descent_schedule(settings, iteration)
        ramp_weight = np.float32(schedule[0])
        momentum = np.float32(schedule[1])
        stale_count = 0
        for i in active_points:
            to_goal = subtract_rows(goals, i, xyz, i)
            ramp = subtract_rows(initial_xyz, i, goals, i)
            stretch = (
                to_goal[0] + ramp_weight * ramp[0],
                to_goal[1] + ramp_weight * ramp[1],
                to_goal[2] + ramp_weight * ramp[2],
            )
            tether = restraints.tethers[i] * max_stretch / max(max_stretch, np.sqrt(dot(stretch, stretch)))
            step = restraints.steps[i] * (np.float32(1) + momentum) / np.float32(2)
            shift = (
                momentum * velocities[i, 0] + step * (forces[i, 0] + tether * stretch[0]),
                momentum * velocities[i, 1] + step * (forces[i, 1] + tether * stretch[1]),
                momentum * velocities[i, 2] + step * (forces[i, 2] + tether * stretch[2]),
            )
            max_shift = np.float32(settings.skin_angstrom / 3)
            clip_scale = max_shift / max(max_shift, np.sqrt(dot(shift, shift)))
            velocities[i, 0] = clip_scale * shift[0]
            velocities[i, 1] = clip_scale * shift[1]
            velocities[i, 2] = clip_scale * shift[2]
            forces[i, 0] = 0
            forces[i, 1] = 0
            forces[i, 2] = 0
            add_to_row(xyz, i, clip_scale, shift)
            drift = subtract_rows(xyz, i, listed_xyz, i)
            stale_count += dot(drift, drift) > np.float32(settings.skin_angstrom**2 * 0.6)
        list_age += 1
        if stale_count * list_age > len(active_points) // 8 + 4:  # the more stale points, the earlier the rebuild
            contacts, min_distances = _list_contacts(xyz, is_active, restraints, settings)
            listed_xyz = xyz.copy()
            list_age = 0
    contacts, min_distances = _list_contacts(xyz, is_active, restraints, settings)
    _mark_violations(xyz, dihedral_targets, is_violated, distance_terms, dihedral_terms, contacts, restraints, settings)


@jit_fastmath_inner
def _select_active_terms(point_indices: Array, is_active: Array) -> Array:
    """Return the indices of the rows of `point_indices` that contain an active point."""
    selected_terms = np.empty(len(point_indices), dtype=np.uint32)
    count = 0
    for term in range(len(point_indices)):
        has_active_point = False
        for column in range(point_indices.shape[1]):
            has_active_point |= is_active[point_indices[term, column]]
        selected_terms[count] = term
        count += has_active_point
    return selected_terms[:count]


@jit_fastmath_inner
def _add_distance_forces(xyz: Array, forces: Array, terms: Array, pairs: Array, ranges: Array) -> None:
    for term in terms:
        i = pairs[term, 0]
        j = pairs[term, 1]
        displacement = get_displacement(xyz, j, i)
        length = np.sqrt(dot(displacement, displacement) + np.float32(1e-8))
        scale = ranges[term, 2] * (min(max(length, ranges[term, 0]), ranges[term, 1]) - length) / length
        add_to_row(forces, i, scale, displacement)
        add_to_row(forces, j, -scale, displacement)


@jit_fastmath_inner
def _add_repulsion_forces(
    xyz: Array, forces: Array, contacts: Array, min_distances: Array, stiffness: np.float32
) -> None:
    for term in range(len(contacts)):
        i = contacts[term, 0]
        j = contacts[term, 1]
        displacement = get_displacement(xyz, j, i)
        squared_distance = dot(displacement, displacement)
        if squared_distance < min_distances[term] * min_distances[term]:
            scale = stiffness * (min_distances[term] / np.sqrt(squared_distance + np.float32(1e-8)) - np.float32(1))
            add_to_row(forces, i, scale, displacement)
            add_to_row(forces, j, -scale, displacement)


@jit_fastmath_inner
def _add_dihedral_forces(
    xyz: Array, forces: Array, terms: Array, quadruples: Array, parameters: Array, targets: Array
) -> None:
    """Add the gradient of Blondel and Karplus (J. Comput. Chem. 17, 1132), regularised near collinear atoms."""
    for term in terms:
        i = quadruples[term, 0]
        j = quadruples[term, 1]
        k = quadruples[term, 2]
        m = quadruples[term, 3]
        first_bond = get_displacement(xyz, j, i)
        axis = get_displacement(xyz, k, j)
        last_bond = get_displacement(xyz, k, m)
        first_normal = cross(first_bond, axis)
        last_normal = cross(last_bond, axis)
        first_normal_squared = dot(first_normal, first_normal) + np.float32(0.1)
        last_normal_squared = dot(last_normal, last_normal) + np.float32(0.1)
        axis_squared = dot(axis, axis) + np.float32(1e-4)
        sine = -dot(first_bond, last_normal) * np.sqrt(axis_squared)
        cosine = dot(first_normal, last_normal)
        deviation_sine = sine * targets[term, 1] - cosine * targets[term, 0]
        deviation_sine /= np.sqrt(first_normal_squared * last_normal_squared)
        if sine * targets[term, 0] + cosine * targets[term, 1] < 0:  # beyond 90° the force stays at its maximum
            deviation_sine = np.float32(1) if deviation_sine > 0 else np.float32(-1)
        torque = parameters[term, 0] * deviation_sine * np.sqrt(axis_squared)
        first_scale = torque / first_normal_squared
        last_scale = -torque / last_normal_squared
        first_projection = dot(first_bond, axis) / axis_squared
        last_projection = dot(last_bond, axis) / axis_squared
        add_to_row(forces, i, first_scale, first_normal)
        add_to_row(forces, m, last_scale, last_normal)
        first_weight = first_scale * first_projection
        last_weight = last_scale * last_projection
        coupling = (
            first_weight * first_normal[0] + last_weight * last_normal[0],
            first_weight * first_normal[1] + last_weight * last_normal[1],
            first_weight * first_normal[2] + last_weight * last_normal[2],
        )
        second_gradient = (
            coupling[0] + first_scale * first_normal[0],
            coupling[1] + first_scale * first_normal[1],
            coupling[2] + first_scale * first_normal[2],
        )
        add_to_row(forces, j, np.float32(-1), second_gradient)
        third_force = (
            coupling[0] - last_scale * last_normal[0],
            coupling[1] - last_scale * last_normal[1],
            coupling[2] - last_scale * last_normal[2],
        )
        add_to_row(forces, k, np.float32(1), third_force)


@jit_fastmath_inner
def _mark_violations(
    xyz: Array,
    dihedral_targets: Array,
    is_violated: Array,
    distance_terms: Array,
    dihedral_terms: Array,
    contacts: Array,
    restraints: Restraints,
    settings: MinimizerSettings,
) -> None:
    for term in distance_terms:
        i = restraints.pairs[term, 0]
        j = restraints.pairs[term, 1]
        displacement = get_displacement(xyz, j, i)
        length = np.sqrt(dot(displacement, displacement))
        if max(restraints.ranges[term, 0] - length, length - restraints.ranges[term, 1]) > restraints.ranges[term, 3]:
            is_violated[i] = is_violated[j] = True
    for term in dihedral_terms:
        i = restraints.quadruples[term, 0]
        j = restraints.quadruples[term, 1]
        k = restraints.quadruples[term, 2]
        m = restraints.quadruples[term, 3]
        first_bond = get_displacement(xyz, j, i)
        axis = get_displacement(xyz, k, j)
        first_normal = cross(first_bond, axis)
        last_normal = cross(get_displacement(xyz, k, m), axis)
        sine = -dot(first_bond, last_normal) * np.sqrt(dot(axis, axis))
        deviation_cosine = sine * dihedral_targets[term, 0] + dot(first_normal, last_normal) * dihedral_targets[term, 1]
        normalisation = np.sqrt(dot(first_normal, first_normal) * dot(last_normal, last_normal))
        if deviation_cosine < restraints.turning[term, 1] * normalisation:
            is_violated[j] = is_violated[k] = True
    for term in range(len(contacts)):
        i = contacts[term, 0]
        j = contacts[term, 1]
        displacement = get_displacement(xyz, j, i)
        if (
            dot(displacement, displacement) < settings.clash_angstrom**2
            and restraints.steps[i] > 0
            and restraints.steps[j] > 0
        ):
            is_violated[i] = is_violated[j] = True


@jit_fastmath_inner
def _list_contacts(
    xyz: Array, is_active: Array, restraints: Restraints, settings: MinimizerSettings
) -> tuple[Array, Array]:
    """Return the repelling pairs with an active point that are within the skin, and their minimum distances."""
    spheres = restraints.spheres
    skin = np.float32(settings.skin_angstrom)
    search_radius = np.float32(2) * _get_column_range(spheres, 3)[1] + skin
    point_order, sorted_xyz, cell_indices, cell_starts, row_stride, layer_stride = _sort_into_cells(xyz, search_radius)
    contacts = np.empty((16 * len(xyz), 2), dtype=np.uint32)
    min_distances = np.empty(16 * len(xyz), dtype=np.float32)
    contact_count = 0
    excluded_by = np.full(len(xyz), -1)
    candidates = np.empty(len(xyz) + 1, dtype=np.uint32)
    is_all_active = is_active.all()
    for sorted_index in range(len(xyz)):
        i = point_order[sorted_index]
        if not is_active[i]:
            continue
        candidate_count = 0
        # A run is three consecutive cells. If all points are active, the runs from the middle one on cover every pair.
        for run in range(4 if is_all_active else 0, 9):
            middle_cell = cell_indices[i] + (run // 3 - 1) * layer_stride + (run % 3 - 1) * row_stride
            run_start = np.uint32(sorted_index + 1) if is_all_active and run == 4 else cell_starts[middle_cell - 1]
            for candidate_index in range(run_start, cell_starts[middle_cell + 2]):
                displacement = get_displacement(sorted_xyz, candidate_index, sorted_index)
                candidates[candidate_count] = point_order[candidate_index]
                candidate_count += dot(displacement, displacement) < search_radius * search_radius
        for entry in range(restraints.exempt_starts[i], restraints.exempt_starts[i + 1]):
            excluded_by[restraints.exempt[entry]] = i
        if contact_count + candidate_count > len(min_distances):
            contacts = np.concatenate((contacts, contacts))
            min_distances = np.concatenate((min_distances, min_distances))
        for j in candidates[:candidate_count]:
            if excluded_by[j] == i or (not is_all_active and is_active[j] and j <= i):
                continue
            reference_displacement = get_displacement(spheres, j, i)
            displacement = get_displacement(xyz, j, i)
            reference_distance = np.sqrt(dot(reference_displacement, reference_displacement))
            min_distance = max(
                np.float32(settings.min_distance_ratio) * reference_distance, min(spheres[i, 4], spheres[j, 4])
            )
            min_distance = min(min_distance, spheres[i, 3] + spheres[j, 3])
            min_distances[contact_count] = min_distance
            contacts[contact_count, 0] = i
            contacts[contact_count, 1] = j
            contact_count += dot(displacement, displacement) < (min_distance + skin) ** 2
    return contacts[:contact_count], min_distances[:contact_count]


@jit_fastmath_inner
def _get_column_range(rows: Array, column: int) -> tuple[np.float32, np.float32]:
    """Return the minimum and the maximum of a column.

    This module uses loops because numba takes seconds to compile NumPy's reductions and array assignments.
    """
    minimum = maximum = rows[0, column]
    for i in range(len(rows)):
        minimum = min(minimum, rows[i, column])
        maximum = max(maximum, rows[i, column])
    return minimum, maximum


@jit_fastmath_inner
def _sort_into_cells(xyz: Array, cell_width: float) -> tuple[Array, Array, Array, Array, int, int]:
    """Counting-sort the points on a non-periodic grid with an empty border. Sparse points get wider cells."""
    minimum = np.empty(3)
    extent = np.empty(3)
    for axis in range(3):
        minimum[axis], maximum = _get_column_range(xyz, axis)
        extent[axis] = maximum - minimum[axis]
    while (extent[0] / cell_width + 3) * (extent[1] / cell_width + 3) * (extent[2] / cell_width + 3) > 64 * len(xyz):
        cell_width *= 1.25
    row_stride = int(extent[2] / cell_width) + 4
    layer_stride = row_stride * (int(extent[1] / cell_width) + 4)
    cell_indices = np.empty(len(xyz), dtype=np.int64)
    cell_starts = np.zeros(layer_stride * (int(extent[0] / cell_width) + 4) + 2, dtype=np.uint32)
    for i in range(len(xyz)):
        cell_x = int((xyz[i, 0] - minimum[0]) / cell_width)
        cell_y = int((xyz[i, 1] - minimum[1]) / cell_width)
        cell_z = int((xyz[i, 2] - minimum[2]) / cell_width)
        cell_indices[i] = (cell_x + 1) * layer_stride + (cell_y + 1) * row_stride + cell_z + 1
        cell_starts[cell_indices[i] + 2] += 1
    for cell in range(1, len(cell_starts)):
        cell_starts[cell] += cell_starts[cell - 1]
    point_order = np.empty(len(xyz), dtype=np.uint32)
    sorted_xyz = np.empty_like(xyz)
    for i in range(len(xyz)):
        sorted_index = cell_starts[cell_indices[i] + 1]
        point_order[sorted_index] = i
        sorted_xyz[sorted_index, 0] = xyz[i, 0]
        sorted_xyz[sorted_index, 1] = xyz[i, 1]
        sorted_xyz[sorted_index, 2] = xyz[i, 2]
        cell_starts[cell_indices[i] + 1] += 1
    return point_order, sorted_xyz, cell_indices, cell_starts, row_stride, layer_stride
