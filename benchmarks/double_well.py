"""A synthetic free-energy surface that can be sampled exactly."""

import numpy as np
import torch

import kinemol
from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.data.calpha_replicas import CalphaReplica
from kinemol.io.partial_structure_reader import read_calpha_trace
from kinemol.modeling.chain_geometry import compute_internal_coordinates
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN

BEAD_COUNT = 5
TEMPERATURE_KELVIN = 300.0
THERMAL_ENERGY_KCAL_PER_MOL = BOLTZMANN_KCAL_PER_MOL_KELVIN * TEMPERATURE_KELVIN
BARRIER_DISTANCE_ANGSTROM = 9.0
WELL_OFFSET_ANGSTROM = 2.0
DATASET_FRAME_COUNT = 4000
SEGMENT_FRAME_COUNT = 50
FORCE_NOISE_KCAL_PER_MOL_ANGSTROM = 10.0


def compute_end_to_end_distance(xyz):
    return np.linalg.norm(xyz[:, -1] - xyz[:, 0], axis=-1)


def compute_reduced_bias(end_to_end_distance):
    """Return the tilted double-well potential in units of kT."""
    reduced_distance = (end_to_end_distance - BARRIER_DISTANCE_ANGSTROM) / WELL_OFFSET_ANGSTROM
    return 7 * (reduced_distance**2 - 1) ** 2 + 1.2 * reduced_distance


def compute_total_energy(xyz):
    """Return the potential energy in kcal/mol, summed over the frames of the tensor `xyz`."""
    bond_lengths, angle_cosines, _ = compute_internal_coordinates(xyz)
    bond_energy = (0.5 * ((bond_lengths - 3.8) / 0.07) ** 2 + 2 * bond_lengths.log()).sum(-1)
    angle_energy = (0.5 * ((angle_cosines + 0.3) / 0.18) ** 2).sum(-1)
    bias = compute_reduced_bias((xyz[:, -1] - xyz[:, 0]).norm(dim=-1))
    return (THERMAL_ENERGY_KCAL_PER_MOL * (bond_energy + angle_energy + bias)).sum()


class DoubleWellSurface:
    """Five beads whose end-to-end distance has wells at 7 and 11 Å, separated by a barrier of 7 kT.

    The beads take their residue types from the first five residues of the ten in `structure_path`.
    """

    def __init__(self, structure_path):
        trace = read_calpha_trace(kinemol.read_structure(structure_path))
        self.trace = trace.select_residues(np.arange(10) < BEAD_COUNT)

    def sample_exact_frames(self, frame_count, rng):
        """Rejection-sample: build unbiased chains from internal coordinates, and accept by the Boltzmann factor."""
        proposal_count = 40 * frame_count
        directions = np.tile([1.0, 0, 0], (proposal_count, 1))
        bead_positions = [np.zeros((proposal_count, 3))]
        for _ in range(BEAD_COUNT - 1):
            bead_positions.append(bead_positions[-1] + rng.normal(3.8, 0.07, (proposal_count, 1)) * directions)
            normals = np.cross(directions, rng.normal(size=(proposal_count, 3)))
            normal_lengths = np.linalg.norm(normals, axis=1, keepdims=True)
            cosines = rng.normal(-0.3, 0.18, (proposal_count, 1)).clip(-0.99, 0.99)
            directions = -cosines * directions + np.sqrt(1 - cosines**2) * normals / normal_lengths
        xyz = np.stack(bead_positions, axis=1)
        acceptance = np.exp(-compute_reduced_bias(compute_end_to_end_distance(xyz)) - 1.3)
        return xyz[rng.random(proposal_count) < acceptance][:frame_count].astype(np.float32)

    def build_dataset(self, seed) -> CalphaDataset:
        """Return segments that each stay in one well, with noisy forces and no frame within 1 Å of the barrier."""
        rng = np.random.default_rng([1, seed])
        xyz = self.sample_exact_frames(DATASET_FRAME_COUNT, rng)
        xyz = xyz[np.abs(compute_end_to_end_distance(xyz) - BARRIER_DISTANCE_ANGSTROM) > 1]
        xyz = xyz[np.argsort(compute_end_to_end_distance(xyz) > BARRIER_DISTANCE_ANGSTROM, kind="stable")]
        usable_frame_count = len(xyz) // SEGMENT_FRAME_COUNT * SEGMENT_FRAME_COUNT
        segments = xyz[:usable_frame_count].reshape(-1, SEGMENT_FRAME_COUNT, BEAD_COUNT, 3)
        xyz = np.concatenate(rng.permutation(segments))
        forces = -torch.func.grad(compute_total_energy)(torch.tensor(xyz)).numpy()
        forces += rng.normal(scale=FORCE_NOISE_KCAL_PER_MOL_ANGSTROM, size=xyz.shape)
        replica = CalphaReplica("segments", xyz, forces, np.zeros(len(xyz)))
        return CalphaDataset("surface", self.trace, TEMPERATURE_KELVIN, [replica])

    def compute_histogram(self, xyz):
        """Return counts of the end-to-end distance in 32 bins from 5 to 13 Å."""
        return np.histogram(compute_end_to_end_distance(xyz), np.linspace(5, 13, 33))[0]

    def compute_free_energy_difference(self, xyz):
        """Return the free energy of the compact well relative to the extended one, in kcal/mol."""
        is_compact = compute_end_to_end_distance(xyz) < BARRIER_DISTANCE_ANGSTROM
        compact_fraction = np.clip(np.mean(is_compact), 1e-4, 1 - 1e-4)
        return -THERMAL_ENERGY_KCAL_PER_MOL * np.log(compact_fraction / (1 - compact_fraction))
