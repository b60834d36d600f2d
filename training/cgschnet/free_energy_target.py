"""The target free energies of energy matching, defined on the TICs of the Cα pair distances."""

import math

import numpy as np
from scipy.stats import gaussian_kde

from kinemol.configs.recipe import CGSchNetData
from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.kinetics.estimator import MSMEstimator
from kinemol.kinetics.lag_selection import convert_lag_to_frames, estimate_lag_from_features
from kinemol.metrics.divergences import compute_quantile_bin_edges
from kinemol.metrics.observables import compute_pair_distances
from kinemol.utils.arrays import Array

_MAX_KDE_SAMPLE_COUNT = 20_000
_KDE_GRID_SIZE = 256


class FreeEnergyTarget:
    """States with their reference populations: TICA bins, or Markov states if `settings.target` is "msm".

    Args:
        dataset: The reference trajectories.
        settings: Supplies `target`, `tics`, `bins`, `states` and `lag_ns` (0 selects the lag from the data).
        seed: Seed of the k-means initialization.

    Attributes:
        coordinates: TICs of the concatenated replicas, with shape (frames, tics).
        state_path: State index of each of those frames.
        populations: Probability of each state.

    Raises:
        KinemolError: If the data are too short for the lag or the number of states.
    """

    def __init__(self, dataset: CalphaDataset, settings: CGSchNetData, seed: int) -> None:
        self._settings = settings
        features = [compute_pair_distances(replica.xyz) for replica in dataset.replicas]
        if settings.lag_ns:
            self.lag_frames = convert_lag_to_frames(settings.lag_ns, dataset.timestep_ns, list(map(len, features)))
        else:  # The estimate is in frames, so the dataset needs no time step.
            self.lag_frames = estimate_lag_from_features(features)
        self._estimate = MSMEstimator(self.lag_frames, settings.states, seed, settings.tics).fit(features)
        self.coordinates = np.concatenate(self._estimate.coordinates)
        self._bin_edges = [compute_quantile_bin_edges(tic, settings.bins) for tic in self.coordinates.T]
        if settings.target == "msm":
            self.state_path = np.concatenate(self._estimate.state_paths)
            self.populations = self._estimate.model.populations
        else:
            self.state_path = self._assign_grid_cells(self.coordinates)
            cell_count = settings.bins ** len(self._bin_edges)
            self.populations = np.bincount(self.state_path, minlength=cell_count) / len(self.state_path)

    def project(self, xyz: Array) -> Array:
        """Return the TICs, (frames, tics), of Cα coordinates `xyz` in Å with shape (frames, residues, 3)."""
        return self._estimate.project(compute_pair_distances(xyz))

    def assign_states(self, xyz: Array) -> Array:
        """Return the state index of each frame of Cα coordinates `xyz` in Å with shape (frames, residues, 3)."""
        if self._settings.target == "msm":
            return self._estimate.discretizer(self.project(xyz))
        return self._assign_grid_cells(self.project(xyz))

    def compute_free_energies(self) -> Array:
        """Return each reference frame's free energy in kT: −Σₖ ln Pₖ(yₖ) over TIC marginals, or −ln π of its state."""
        frame_count = len(self.state_path)
        if self._settings.target == "msm":
            return -np.log(np.maximum(self.populations, 1 / frame_count))[self.state_path]
        if self._settings.target == "histogram":
            marginals = [np.bincount(bins)[bins] / frame_count for bins in self._assign_bins(self.coordinates)]
            return -np.log(marginals).sum(axis=0)
        free_energies = np.zeros(frame_count)
        stride = math.ceil(frame_count / _MAX_KDE_SAMPLE_COUNT)
        for tic in self.coordinates.T:
            grid = np.linspace(tic.min(), tic.max(), _KDE_GRID_SIZE)
            density = gaussian_kde(tic[::stride])(grid)
            density_floor = 1 / (frame_count * np.ptp(tic))
            free_energies -= np.log(np.interp(tic, grid, density) + density_floor)
        return free_energies

    def _assign_bins(self, coordinates: Array) -> list[Array]:
        """Return the bin index of each frame along each TIC. Outliers fall in the end bins."""
        return [np.searchsorted(edges[1:-1], tic) for edges, tic in zip(self._bin_edges, coordinates.T, strict=True)]

    def _assign_grid_cells(self, coordinates: Array) -> Array:
        grid_shape = [self._settings.bins] * len(self._bin_edges)
        return np.asarray(np.ravel_multi_index(self._assign_bins(coordinates), grid_shape))
