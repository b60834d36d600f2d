"""The batching of the flow-matching objectives."""

import numpy as np

from kinemol.configs.recipe import DataSettings
from kinemol.training.marsfm.objective import ElasticSourceObjective


def test_batches_of_mixed_lengths_have_under_ten_percent_padding():
    rng = np.random.default_rng(0)
    lengths = np.exp(rng.uniform(np.log(50), np.log(500), 2000)).astype(int)
    objective = object.__new__(ElasticSourceObjective)
    objective._log_lengths = np.log(lengths)
    objective._settings = DataSettings(16, 1)
    batches = [lengths[objective.sample_batch_indices(rng)] for _ in range(200)]
    padded_residue_count = sum(len(batch) * batch.max() for batch in batches)
    assert 1 - sum(map(sum, batches)) / padded_residue_count < 0.1
