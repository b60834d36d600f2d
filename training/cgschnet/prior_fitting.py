"""Fitting the priors of each bead type by Boltzmann inversion."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.modeling.cgschnet.priors import compute_fourier_basis
from kinemol.modeling.chain_geometry import compute_internal_coordinates
from kinemol.utils.arrays import Array
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN

_MAX_BEAD_SAMPLE_COUNT = 400_000  # frames × residues, over all datasets
_MAX_NEIGHBOUR_SEARCH_FRAME_COUNT = 2000
_DIHEDRAL_BIN_COUNT = 36
_CONTACT_ENERGY_KT = 2.0  # the repulsion at a type's minimum distance
_MIN_ANGLE_BARRIER_KT = 3.0  # with less, a chain becomes straight enough for its dihedral forces to diverge


def _group_by_bead_type(samples: Sequence[Array], type_ids: Sequence[Array], type_count: int) -> list[Array]:
    """Group each dataset's (frames, terms) `samples` by its (terms,) `type_ids`. An absent type gets all samples."""
    flat_samples = np.concatenate([values.ravel() for values in samples])
    flat_ids = np.concatenate(
        [np.broadcast_to(ids, values.shape).ravel() for values, ids in zip(samples, type_ids, strict=True)]
    )
    return [flat_samples[flat_ids == type_id] if type_id in flat_ids else flat_samples for type_id in range(type_count)]


def _compute_nearest_nonbonded_distances(xyz: Array) -> Array:
    """Return each bead's distance to its nearest non-bonded bead, at most 6 Å, for a subsample of the frames."""
    xyz = xyz[:: math.ceil(len(xyz) / _MAX_NEIGHBOUR_SEARCH_FRAME_COUNT)]
    distances, neighbour_indices = np.swapaxes([KDTree(frame).query(frame, 4) for frame in xyz], 0, 1)
    is_nonbonded = np.abs(neighbour_indices - np.arange(xyz.shape[1])[:, None]) > 1
    return np.where(is_nonbonded, distances, 6).min(axis=-1)


def _fit_angle_exponents(cosines: Array) -> Array:
    """Return the two exponents of the beta distribution that has the mean and the variance of `cosines`."""
    fractions = (1 + cosines) / 2
    mean = fractions.mean()
    exponents = np.array([mean, 1 - mean]) * (mean * (1 - mean) / fractions.var() - 1) - 1
    return np.maximum(exponents, [_MIN_ANGLE_BARRIER_KT, 0.5])


def _fit_dihedral_coefficients(angles_radians: Array, order: int) -> Array:
    """Return the Fourier coefficients, in kT, of the free energy of the smoothed histogram of `angles_radians`."""
    counts, bin_edges = np.histogram(angles_radians, _DIHEDRAL_BIN_COUNT, (-np.pi, np.pi))
    density = gaussian_filter1d(counts / counts.sum(), 0.7, mode="wrap") + 0.003 / _DIHEDRAL_BIN_COUNT
    basis = compute_fourier_basis(torch.tensor(bin_edges[:-1] + bin_edges[1:]) / 2, order).numpy()
    return np.tensordot(-np.log(density), basis, 1) * 2 / _DIHEDRAL_BIN_COUNT


def fit_priors(model: CGSchNet, datasets: Sequence[CalphaDataset]) -> None:
    """Fit the priors of `model` in place to the frames of `datasets`, without noise.

    The network learns the broadening that denoising adds, except in the stiff bonds: see `broaden_bond_priors`.
    """
    config = model.config
    subsamples = [
        dataset.xyz[:: math.ceil(dataset.xyz[..., 0].size * len(datasets) / _MAX_BEAD_SAMPLE_COUNT)]
        for dataset in datasets
    ]
    type_ids = [model.get_bead_type_ids(dataset.trace.sequence).cpu().numpy() for dataset in datasets]
    internal_coordinates = [compute_internal_coordinates(torch.tensor(xyz).double()) for xyz in subsamples]
    # Bonds, angles and dihedrals each have the type of their second bead.
    bond_lengths, angle_cosines, dihedral_angles = (
        _group_by_bead_type(
            [values.numpy() for values in samples],
            [ids[1 : len(ids) - trailing_bead_count] for ids in type_ids],
            config.bead_type_count,
        )
        for trailing_bead_count, samples in enumerate(zip(*internal_coordinates, strict=True))
    )
    nearest_distances = _group_by_bead_type(
        [_compute_nearest_nonbonded_distances(xyz) for xyz in subsamples], type_ids, config.bead_type_count
    )
    thermal_energy = BOLTZMANN_KCAL_PER_MOL_KELVIN * config.temperature_kelvin
    repulsion_scale = np.sqrt(_CONTACT_ENERGY_KT * thermal_energy)
    tables = {
        "bonds": [(thermal_energy / max(lengths.var(), 0.02**2), lengths.mean()) for lengths in bond_lengths],
        "angles": [thermal_energy * _fit_angle_exponents(cosines) for cosines in angle_cosines],
        "dihedrals": [
            thermal_energy * _fit_dihedral_coefficients(angles, config.dihedral_order) for angles in dihedral_angles
        ],
        "repulsion": [repulsion_scale * min(distances.min(), 4.5) ** 3 for distances in nearest_distances],
    }
    model.priors.load_state_dict({name: torch.tensor(np.array(table)) for name, table in tables.items()})


@contextmanager
def broaden_bond_priors(model: CGSchNet) -> Iterator[None]:
    """Widen the bond priors of `model` to match the training noise, and restore them on exit.

    Noise of σ on each bead adds 2σ² to the variance of a bond length. The saved model must not include that variance.
    """
    thermal_energy = BOLTZMANN_KCAL_PER_MOL_KELVIN * model.config.temperature_kelvin
    added_variance = 2 * model.config.noise_angstrom**2
    original_bonds = model.priors.bonds.clone()
    stiffness, rest_length = original_bonds.T
    broadened_stiffness = thermal_energy / (thermal_energy / stiffness + added_variance)
    model.priors.bonds.copy_(torch.stack([broadened_stiffness, rest_length + added_variance / rest_length], dim=1))
    try:
        yield
    finally:
        model.priors.bonds.copy_(original_bonds)
