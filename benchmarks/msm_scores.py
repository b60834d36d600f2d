"""Compute the paper's three MSM scores for each representation, over five seeds.

python benchmarks/msm_scores.py ../shared/data/chignolin_md/t*_?.xtc --lag 0.2ns
"""

import argparse
from pathlib import Path

import numpy as np

from kinemol.configs.recipe import FEATURE_NAMES
from kinemol.data.replicas import ReplicaSet
from kinemol.inference.kinetics.dataset import KineticDataset
from kinemol.inference.kinetics.estimator import KineticEstimator
from kinemol.inference.kinetics.feature_extraction import KineticFeatureExtractor
from kinemol.kinetics import validation
from kinemol.kinetics.markov_model import ReversibleMSM
from kinemol.training.vampnet.train import train_vampnet
from kinemol.utils.durations import parse_duration_ns

STATE_COUNT = 10
SEED_COUNT = 5


def compute_msm_scores(feature_name, dataset: KineticDataset, seed):
    """Return the VAMP-2 score, the CK RMSE, π-JS × 10⁶ and the slowest timescale in ns."""
    estimator = KineticEstimator(KineticFeatureExtractor(feature_name, [dataset], seed), train_vampnet)
    state_paths = estimator.compute_state_paths(STATE_COUNT)
    markov_model = ReversibleMSM.from_state_paths(state_paths, dataset.lag_frames, STATE_COUNT)
    return (
        estimator.cross_validate(STATE_COUNT).mean(),
        validation.run_chapman_kolmogorov_test(markov_model, state_paths).rmse,
        1e6 * validation.compute_stationary_jsd(markov_model, state_paths),
        markov_model.timescales_frames[0] * dataset.timestep_ns,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trajectories", nargs="+", type=Path, help="with topology.pdb in the same directory")
    parser.add_argument("--lag", type=parse_duration_ns)
    arguments = parser.parse_args()
    replicas = ReplicaSet(arguments.trajectories, arguments.trajectories[0].with_name("topology.pdb"))
    dataset = KineticDataset(replicas, None, arguments.lag)
    print(f"{sum(replicas.frame_counts)} frames, lag {dataset.lag_ns:g} ns; mean ± standard deviation\n")
    print("| Features | VAMP-2 | CK RMSE | π-JS × 10⁶ | Slowest timescale (ns) |\n|---|---|---|---|---|")
    for feature_name in FEATURE_NAMES:
        scores = np.array([compute_msm_scores(feature_name, dataset, seed) for seed in range(SEED_COUNT)])
        cells = (
            f"{values.mean():.{digit_count}f} ± {values.std(ddof=1):.{digit_count}f}"
            for values, digit_count in zip(scores.T, (3, 3, 1, 2), strict=True)
        )
        print(f"| {feature_name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
