"""The amplitude regression on profiles from a known formula."""

import numpy as np
import pytest
import torch
from support.structures import format_pdb_chain, write_pdb_text

import kinemol
from kinemol import KinemolError
from kinemol.configs.recipe import DataSettings
from kinemol.data.heavy_atom_dataset import HeavyAtomDataset
from kinemol.inference.sampling.residue_features import AMPLITUDE_FEATURE_COUNT, ResidueFeatureExtractor
from kinemol.modeling.marsfm.amplitude import AmplitudeRegression
from kinemol.training.marsfm.amplitude_fitting import fit_amplitude_regression


def compute_true_rmsf(features, temperature_kelvin):
    return np.exp(0.5 * features[:, 0] + 0.01 * (temperature_kelvin - 300))


@pytest.fixture
def nmr_dataset(tmp_path):
    """A profile with the right shape and seven times the right scale."""
    structure = kinemol.read_structure(write_pdb_text(tmp_path, format_pdb_chain()))
    rmsf = 7 * compute_true_rmsf(ResidueFeatureExtractor(structure).amplitude_features, 300)
    return HeavyAtomDataset("nmr", "nmr", structure, None, rmsf_profile_angstrom=rmsf)


def test_scale_and_temperature_slope_come_from_md_only(nmr_dataset, chignolin_path):
    structure = kinemol.read_structure(chignolin_path)
    features = ResidueFeatureExtractor(structure).amplitude_features
    md_datasets = [
        HeavyAtomDataset(
            "md", "mdcath_rmsf", structure, temperature, rmsf_profile_angstrom=compute_true_rmsf(features, temperature)
        )
        for temperature in (310, 340)
    ]
    amplitude = AmplitudeRegression(AMPLITUDE_FEATURE_COUNT)
    fit_amplitude_regression(amplitude, [*md_datasets, nmr_dataset], DataSettings(1, 1, ridge=1e-4))
    predicted_rmsf = amplitude(torch.tensor(features).float(), 290)
    np.testing.assert_allclose(predicted_rmsf, compute_true_rmsf(features, 290), rtol=0.02)


def test_fit_without_md_raises(nmr_dataset):
    with pytest.raises(KinemolError, match="at least one MD"):
        fit_amplitude_regression(AmplitudeRegression(AMPLITUDE_FEATURE_COUNT), [nmr_dataset], DataSettings(1, 1))
