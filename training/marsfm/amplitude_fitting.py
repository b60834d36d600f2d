"""Fitting the amplitude regression: its profile from all ensembles, its scale and temperature slope from MD only."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from kinemol.configs.recipe import DataSettings
from kinemol.data.heavy_atom_dataset import HeavyAtomDataset
from kinemol.inference.sampling.residue_features import ResidueFeatureExtractor
from kinemol.modeling.marsfm.amplitude import REFERENCE_TEMPERATURE_KELVIN, AmplitudeRegression
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError

UNFOLDED_MEDIAN_RMSF_ANGSTROM = 4.0


class _Profile(NamedTuple):
    """One protein's regression data, at its lowest temperature."""

    features: Array  # (residues, features)
    log_rmsf: Array  # (residues,)
    temperature_kelvin: float | None  # None for NMR models


def _collect_profiles(datasets: Sequence[HeavyAtomDataset]) -> tuple[list[_Profile], list[float]]:
    """Return each protein's profile, and d(mean log RMSF)/dT of each protein that has several temperatures."""
    profiles = []
    temperature_slopes = []
    measurements = [(data, np.log(data.rmsf_angstrom + 1e-3)) for data in datasets if data.rmsf_angstrom is not None]
    for _, group in groupby(measurements, lambda measurement: id(measurement[0].structure)):
        series = sorted(group, key=lambda measurement: measurement[0].temperature_kelvin or 0)
        coldest_dataset, coldest_log_rmsf = series[0]
        features = ResidueFeatureExtractor(coldest_dataset.structure).amplitude_features
        profiles.append(_Profile(features, coldest_log_rmsf, coldest_dataset.temperature_kelvin))
        temperatures = [dataset.temperature_kelvin or 0 for dataset, _ in series]
        if temperatures[-1] > temperatures[0]:
            temperature_slopes.append(np.polyfit(temperatures, [log_rmsf.mean() for _, log_rmsf in series], 1)[0])
    return profiles, temperature_slopes


def _solve_ridge_regression(profiles: Sequence[_Profile], prior_coefficients: Array, settings: DataSettings) -> Array:
    """Return the coefficients for the centred profiles, so that NMR models affect only the relative amplitudes."""
    features = np.concatenate([profile.features - profile.features.mean(axis=0) for profile in profiles])
    targets = np.concatenate([profile.log_rmsf - profile.log_rmsf.mean() for profile in profiles])
    protein_weights = np.array([1 if item.temperature_kelvin is None else settings.md_weight for item in profiles])
    residue_counts = [len(profile.log_rmsf) for profile in profiles]
    sample_weights = np.repeat(protein_weights / residue_counts, residue_counts)
    weighted_features = features.T * sample_weights / sample_weights.sum()
    penalty = np.diag(settings.ridge * features.var(axis=0) + 1e-6)
    residuals = targets - features @ prior_coefficients
    return prior_coefficients + np.linalg.solve(weighted_features @ features + penalty, weighted_features @ residuals)


def fit_amplitude_regression(
    amplitude: AmplitudeRegression, datasets: Sequence[HeavyAtomDataset], settings: DataSettings
) -> None:
    """Fit `amplitude` in place to the RMSF profiles of `datasets`.

    Args:
        amplitude: The regression. The ridge penalty is centred on its current weights, which are zero unless a model
            is being fine-tuned.
        datasets: The ensembles. Those of one protein are adjacent and share their `structure` object.
        settings: The ridge penalty, and the weight of MD relative to NMR.

    Raises:
        KinemolError: If no dataset comes from MD.
    """
    profiles, temperature_slopes = _collect_profiles(datasets)
    md_profiles = [profile for profile in profiles if profile.temperature_kelvin is not None]
    if not md_profiles:
        raise KinemolError(
            "The amplitude of thermal motion cannot be learned from NMR models.", "Add at least one MD run."
        )
    temperature_slope = float(np.median(temperature_slopes)) if temperature_slopes else float(amplitude.per_kelvin)
    coefficients = _solve_ridge_regression(profiles, amplitude.weight.cpu().numpy(), settings)

    # The scale describes the native basin, so unfolded runs are excluded unless there are no others.
    max_log_rmsf = np.log(UNFOLDED_MEDIAN_RMSF_ANGSTROM)
    scale_profiles = [profile for profile in md_profiles if np.median(profile.log_rmsf) < max_log_rmsf] or md_profiles
    coefficients *= np.median(
        [
            np.polyfit((features - features.mean(axis=0)) @ coefficients, log_rmsf, 1)[0]
            for features, log_rmsf, _ in scale_profiles
        ]
    )
    intercepts = [
        (log_rmsf - features @ coefficients).mean() - temperature_slope * (temperature - REFERENCE_TEMPERATURE_KELVIN)
        for features, log_rmsf, temperature in scale_profiles
        if temperature is not None
    ]
    amplitude.weight.copy_(torch.tensor(coefficients))
    amplitude.bias.fill_(float(np.median(intercepts)))
    amplitude.per_kelvin.fill_(temperature_slope)
