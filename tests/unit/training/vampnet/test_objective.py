"""The VAMP-2 objective, against deeptime."""

import numpy as np
import pytest
import torch
from deeptime.decomposition import VAMP

from kinemol.training.vampnet.objective import compute_vamp2_score


def test_vamp2_score_matches_deeptime():
    series = np.random.default_rng(0).normal(size=(3000, 3))
    series[1:] += 0.8 * series[:-1, ::-1]
    expected = VAMP(lagtime=1).fit_fetch(series).score(2) - 1
    score = compute_vamp2_score(torch.tensor(series[:-1]), torch.tensor(series[1:]))
    assert float(score) == pytest.approx(expected, abs=1e-3)
