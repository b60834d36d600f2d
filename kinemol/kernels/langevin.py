"""Forces and BAOAB steps of one replica on one CPU thread. Positions and priors are in double precision."""

import math
from typing import NamedTuple

import numpy as np

from kinemol.kernels.force_field_tables import PriorTables, SchNetTables
from kinemol.kernels.jit import jit_inner, jit_kernel
from kinemol.kernels.schnet import SchNetBuffers, evaluate_schnet
from kinemol.kernels.vectors import Vector3, cross, dot, get_displacement
from kinemol.utils.arrays import Array
from kinemol.utils.constants import CALPHA_BOND_LENGTH_ANGSTROM

STABLE_BOND_RANGE_ANGSTROM = (2.0, 5.5)  # a replica with a bond outside this range is unstable
_SKIN_ANGSTROM = 2.0
_VOLUME_UNIT = CALPHA_BOND_LENGTH_ANGSTROM**3


class BAOABCoefficients(NamedTuple):
    """The constants of one BAOAB Langevin step."""

    half_step_ps: float
    force_scale: float  # the velocity change per unit force, over half a step
    velocity_decay: float  # the factor that friction applies to the velocity, over a step
    noise_scale: float  # the standard deviation of the random velocity change


class _NeighbourList(NamedTuple):
    """The candidate pairs, and buffers that each force evaluation fills for those within the cutoff."""

    candidates: Array  # (candidates, 2) bead indices
    pairs: Array  # (candidates, 3): the two beads and the first knot
    basis_weights: Array  # (candidates, 8): four B-spline values and their derivatives
    radial_values: Array  # (2, candidates): the distance, and the energy's derivative with respect to it


@jit_inner
def _add_pair_force(forces: Array, i: int, j: int, scale: float, direction: Vector3) -> None:
    """Add `scale * direction` to the force on bead `i`, and subtract it from the force on bead `j`."""
    for axis in range(3):
        forces[i, axis] += scale * direction[axis]
        forces[j, axis] -= scale * direction[axis]


@jit_inner
def _add_bonded_forces(priors: PriorTables, xyz: Array, forces: Array) -> float:
    """Add the bond, angle and dihedral forces, and return their energy, or NaN if a bond length is unstable."""
    energy = 0.0
    bonds = priors.bonds
    angles = priors.angles
    dihedrals = priors.dihedrals
    for i in range(len(xyz) - 1):
        bond = get_displacement(xyz, i, i + 1)
        length = math.sqrt(dot(bond, bond))
        if not STABLE_BOND_RANGE_ANGSTROM[0] < length < STABLE_BOND_RANGE_ANGSTROM[1]:
            return math.nan
        energy += 0.5 * bonds[i, 0] * (length - bonds[i, 1]) ** 2
        _add_pair_force(forces, i, i + 1, bonds[i, 0] * (length - bonds[i, 1]) / length, bond)
    for i in range(len(xyz) - 2):
        first_bond = get_displacement(xyz, i + 1, i)
        second_bond = get_displacement(xyz, i + 1, i + 2)
        first_length_squared = dot(first_bond, first_bond)
        second_length_squared = dot(second_bond, second_bond)
        inverse_lengths = 1 / math.sqrt(first_length_squared * second_length_squared)
        cosine = dot(first_bond, second_bond) * inverse_lengths
        energy -= angles[i, 0] * math.log(1 + cosine) + angles[i, 1] * math.log(1 - cosine)
        cosine_force = angles[i, 0] / (1 + cosine) - angles[i, 1] / (1 - cosine)
        _add_pair_force(forces, i, i + 1, cosine_force * inverse_lengths, second_bond)
        _add_pair_force(forces, i, i + 1, -cosine_force * cosine / first_length_squared, first_bond)
        _add_pair_force(forces, i + 2, i + 1, cosine_force * inverse_lengths, first_bond)
        _add_pair_force(forces, i + 2, i + 1, -cosine_force * cosine / second_length_squared, second_bond)
    for i in range(len(xyz) - 3):
        first_bond = get_displacement(xyz, i, i + 1)
        second_bond = get_displacement(xyz, i + 1, i + 2)
        third_bond = get_displacement(xyz, i + 2, i + 3)
        first_normal = cross(first_bond, second_bond)
        second_normal = cross(second_bond, third_bond)
        second_length_squared = dot(second_bond, second_bond)
        first_normal_squared = dot(first_normal, first_normal)
        second_normal_squared = dot(second_normal, second_normal)
        length = math.sqrt(second_length_squared)
        phase = complex(dot(first_normal, second_normal), length * dot(first_bond, second_normal))
        phase *= 1 / math.sqrt(first_normal_squared * second_normal_squared)
        harmonic = complex(1)
        slope = 0.0
        for order in range(dihedrals.shape[1]):
            harmonic *= phase
            energy += dihedrals[i, order, 0] * harmonic.real + dihedrals[i, order, 1] * harmonic.imag
            slope += (order + 1) * (dihedrals[i, order, 1] * harmonic.real - dihedrals[i, order, 0] * harmonic.imag)
        first_scale = slope * length / first_normal_squared
        last_scale = -slope * length / second_normal_squared
        _add_pair_force(forces, i, i + 1, first_scale, first_normal)
        _add_pair_force(forces, i + 3, i + 2, last_scale, second_normal)
        first_axial_scale = first_scale * dot(first_bond, second_bond) / second_length_squared
        _add_pair_force(forces, i + 2, i + 1, first_axial_scale, first_normal)
        last_axial_scale = last_scale * dot(third_bond, second_bond) / second_length_squared
        _add_pair_force(forces, i + 1, i + 2, last_axial_scale, second_normal)
    return energy


@jit_inner
def _build_neighbour_list(xyz: Array, search_radius: float) -> _NeighbourList:
    """Return the pairs closer than `search_radius`, in lexicographic order."""
    candidates = np.empty((len(xyz) * (len(xyz) - 1) // 2, 2), dtype=np.int32)  # untouched pages use no memory
    count = 0
    for i in range(len(xyz)):
        for j in range(i + 1, len(xyz)):
            displacement = get_displacement(xyz, i, j)
            if dot(displacement, displacement) < search_radius**2:
                candidates[count, 0] = i
                candidates[count, 1] = j
                count += 1
    return _NeighbourList(
        candidates[:count],
        np.empty((count, 3), dtype=np.int32),
        np.empty((count, 8), dtype=np.float32),
        np.empty((2, count)),
    )


@jit_inner
def _compute_forces(
    network: SchNetTables,
    priors: PriorTables,
    buffers: SchNetBuffers,
    neighbour_list: _NeighbourList,
    xyz: Array,
    forces: Array,
) -> float:
    """Write the total forces to `forces`, and return the potential energy, or NaN if the chain is unstable."""
    forces[:] = 0
    energy = _add_bonded_forces(priors, xyz, forces)
    if not math.isfinite(energy):
        return math.nan
    candidates, pairs, basis_weights, radial_values = neighbour_list
    distances = radial_values[0]
    slopes = radial_values[1]
    repulsion = priors.repulsion
    cutoff = priors.cutoff
    pair_count = 0
    interval_count = network.splines.shape[1] - 3
    knots_per_angstrom = interval_count / cutoff
    for pair in range(len(candidates)):
        i = candidates[pair, 0]
        j = candidates[pair, 1]
        displacement = get_displacement(xyz, i, j)
        distance = math.sqrt(dot(displacement, displacement))
        if distance >= cutoff:
            continue
        knot = min(int(distance * knots_per_angstrom), interval_count - 1)
        fraction = distance * knots_per_angstrom - knot
        complement = 1 - fraction
        pairs[pair_count, 0] = i
        pairs[pair_count, 1] = j
        pairs[pair_count, 2] = knot
        distances[pair_count] = distance
        slopes[pair_count] = 0
        basis_weights[pair_count, 0] = complement * complement * complement / 6
        basis_weights[pair_count, 1] = 2 / 3 - fraction * fraction * (1 - fraction / 2)
        basis_weights[pair_count, 2] = 2 / 3 - complement * complement * (1 - complement / 2)
        basis_weights[pair_count, 3] = fraction * fraction * fraction / 6
        basis_weights[pair_count, 4] = -complement * complement / 2 * knots_per_angstrom
        basis_weights[pair_count, 5] = fraction * (1.5 * fraction - 2) * knots_per_angstrom
        basis_weights[pair_count, 6] = complement * (2 - 1.5 * complement) * knots_per_angstrom
        basis_weights[pair_count, 7] = fraction * fraction / 2 * knots_per_angstrom
        if j > i + 1:
            repulsion_energy = repulsion[i] * repulsion[j] / distance**6
            envelope = 1 - (distance / cutoff) ** 2
            energy += repulsion_energy * envelope**2
            slopes[pair_count] = -repulsion_energy * envelope * (6 * envelope / distance + 4 * distance / cutoff**2)
        pair_count += 1
    volumes = buffers.volumes
    volumes[:] = 0
    for i in range(len(network.twist) - 3):
        normal = cross(get_displacement(xyz, i, i + 1), get_displacement(xyz, i + 1, i + 2))
        volumes[i + 2] = dot(normal, get_displacement(xyz, i + 2, i + 3)) / _VOLUME_UNIT
    energy += evaluate_schnet(network, buffers, len(xyz), pairs[:pair_count], basis_weights, slopes)
    for i in range(len(network.twist) - 3):
        first_bond = get_displacement(xyz, i, i + 1)
        second_bond = get_displacement(xyz, i + 1, i + 2)
        third_bond = get_displacement(xyz, i + 2, i + 3)
        _add_pair_force(forces, i, i + 1, volumes[i + 2] / _VOLUME_UNIT, cross(second_bond, third_bond))
        _add_pair_force(forces, i + 1, i + 2, volumes[i + 2] / _VOLUME_UNIT, cross(third_bond, first_bond))
        _add_pair_force(forces, i + 2, i + 3, volumes[i + 2] / _VOLUME_UNIT, cross(first_bond, second_bond))
    for pair in range(pair_count):
        i = pairs[pair, 0]
        j = pairs[pair, 1]
        _add_pair_force(forces, i, j, slopes[pair] / distances[pair], get_displacement(xyz, i, j))
    return energy


@jit_kernel
def integrate_baoab(
    network: SchNetTables,
    priors: PriorTables,
    buffers: SchNetBuffers,
    coefficients: BAOABCoefficients,
    xyz: Array,
    velocities: Array,
    forces: Array,
    noise: Array,
    frames: Array,
    energies: Array,
) -> int:
    """Advance one replica in place. With a stride of 0, only evaluate the forces and the energy of `xyz`.

    Args:
        network: The network's weights.
        priors: The chain's prior parameters.
        buffers: This thread's activations.
        coefficients: The constants of a step.
        xyz: Positions in Å, with shape (beads, 3).
        velocities: Velocities in Å/ps, with shape (beads, 3).
        forces: Receives the forces in kcal/mol/Å, with shape (beads, 3).
        noise: Standard normal values for every step, with shape (frames, stride, beads, 3).
        frames: Receives the positions after each stride, with shape (frames, beads, 3).
        energies: Receives each frame's potential energy and mean squared velocity, with shape (frames, 2).

    Returns:
        The number of steps that were completed before the replica became unstable, or all of them.
    """
    neighbour_list = _build_neighbour_list(xyz, priors.cutoff + _SKIN_ANGSTROM)
    listed_xyz = xyz.copy()
    energy = _compute_forces(network, priors, buffers, neighbour_list, xyz, forces)
    stride = noise.shape[1]
    for frame in range(len(noise)):
        squared_velocity_sum = 0.0
        for step in range(stride):
            max_squared_shift = 0.0
            squared_velocity_sum = 0.0
            for bead in range(len(xyz)):
                squared_shift = 0.0
                for axis in range(3):
                    old_velocity = velocities[bead, axis] + coefficients.force_scale * forces[bead, axis]
                    new_velocity = (
                        coefficients.velocity_decay * old_velocity
                        + coefficients.noise_scale * noise[frame, step, bead, axis]
                    )
                    xyz[bead, axis] += coefficients.half_step_ps * (old_velocity + new_velocity)
                    velocities[bead, axis] = new_velocity
                    squared_velocity_sum += new_velocity**2  # at mid-step, where stiff bonds do not bias it
                    squared_shift += (xyz[bead, axis] - listed_xyz[bead, axis]) ** 2
                max_squared_shift = max(max_squared_shift, squared_shift)
            if max_squared_shift > (_SKIN_ANGSTROM / 2) ** 2:
                neighbour_list = _build_neighbour_list(xyz, priors.cutoff + _SKIN_ANGSTROM)
                listed_xyz = xyz.copy()
            energy = _compute_forces(network, priors, buffers, neighbour_list, xyz, forces)
            if not math.isfinite(energy):
                return frame * stride + step
            for bead in range(len(xyz)):
                for axis in range(3):
                    velocities[bead, axis] += coefficients.force_scale * forces[bead, axis]
        for bead in range(len(xyz)):
            for axis in range(3):
                frames[frame, bead, axis] = xyz[bead, axis]
        energies[frame, 0] = energy
        energies[frame, 1] = squared_velocity_sum / xyz.size
    return len(noise) * stride
