"""Estimating the Markov state models from which MarS-FM's training pairs are sampled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from kinemol.configs.recipe import MarsFMRecipe, read_vampnet_recipe
from kinemol.data.heavy_atom_dataset import HeavyAtomDataset
from kinemol.inference.kinetics.dataset import KineticDataset
from kinemol.inference.kinetics.estimator import KineticEstimator
from kinemol.inference.kinetics.feature_extraction import KineticFeatureExtractor
from kinemol.kinetics.markov_model import estimate_connected_msm
from kinemol.modeling.vampnet.model import VAMPNet
from kinemol.training.marsfm.dataset import FramePairSampler
from kinemol.training.runner import TrainingRunner
from kinemol.training.vampnet.train import train_vampnet
from kinemol.utils.progress import ProgressBarFactory

_BURN_IN_TIMESCALES = 3  # leaves a correlation of 5% between the input and a chain's first frame
# A chain's populations are ratios of the learned transition rates, which are inaccurate if transitions are rare. So
# one step spans several lags (a power of the transition matrix), enough to limit the burn-in to this many steps.
_MAX_BURN_IN_STEPS = 4


@dataclass
class MSMStageOutput:
    """The result of `run_msm_stage`.

    Attributes:
        pair_samplers: One sampler per dataset.
        vampnet: The network that defined the Markov states, if the features use one.
        lag_ns: The longest time that one sampling step spans in any protein, or None for independent pairs.
        burn_in: The number of steps that a chain discards.
        summaries: The run.json entry of each Markov state model.
        notes: Messages for the user.
    """

    pair_samplers: list[FramePairSampler]
    vampnet: VAMPNet | None = None
    lag_ns: float | None = None
    burn_in: int = 0
    summaries: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def run_msm_stage(
    datasets: Sequence[HeavyAtomDataset],
    recipe: MarsFMRecipe,
    seed: int,
    device: torch.device | None,
    progress: ProgressBarFactory,
    vampnet: VAMPNet | None = None,
) -> MSMStageOutput:
    """Build each dataset's pair sampler, from a Markov state model unless the recipe's pairs are independent.

    Args:
        datasets: One MD dataset per protein.
        recipe: The pair mode, the features, the lag and the state count.
        seed: The seed of the features and the clustering.
        device: The device of the VAMPNet.
        progress: Opens the progress bars.
        vampnet: A trained network for the features. Without it, one is trained if the features need it.
    """
    settings = recipe.data
    replica_sets = [dataset.replicas for dataset in datasets if dataset.replicas is not None]
    if settings.pairs == "independent":
        frame_counts = [sum(replicas.frame_counts) for replicas in replica_sets]
        return MSMStageOutput([FramePairSampler.from_independent_frames(count) for count in frame_counts])
    kinetic_datasets = [
        KineticDataset(replicas, dataset.timestep_ns, settings.lag_ns or None)
        for replicas, dataset in zip(replica_sets, datasets, strict=True)
    ]
    extractor = KineticFeatureExtractor(
        settings.features, kinetic_datasets, seed, vampnet, read_vampnet_recipe(settings.vampnet), progress
    )
    estimator = KineticEstimator(extractor, partial(train_vampnet, device=device, runner=TrainingRunner(progress)))
    output = MSMStageOutput([], estimator.vampnet)
    for dataset_index, kinetic_dataset in enumerate(kinetic_datasets):
        dataset_name = datasets[dataset_index].name
        state_paths = estimator.compute_state_paths(settings.states, dataset_index)
        msm, msm_notes = estimate_connected_msm(state_paths, kinetic_dataset.lag_frames, settings.states)
        slowest_timescale_frames = float(np.nan_to_num(msm.timescales_frames[0], nan=sum(map(len, state_paths))))
        lags_per_step = 1
        if settings.pairs == "equilibrium":
            burn_in_lags = _BURN_IN_TIMESCALES * slowest_timescale_frames / kinetic_dataset.lag_frames
            lags_per_step = max(1, math.ceil(burn_in_lags / _MAX_BURN_IN_STEPS))
            output.burn_in = max(output.burn_in, 1, math.ceil(burn_in_lags / lags_per_step))
        step_matrix = np.linalg.matrix_power(msm.transition_matrix, lags_per_step)
        output.pair_samplers.append(FramePairSampler(settings.pairs, np.concatenate(state_paths), step_matrix))
        output.lag_ns = max(output.lag_ns or 0, round(lags_per_step * kinetic_dataset.lag_ns, 9))
        output.notes += [f"{dataset_name}: {note}" for note in (*kinetic_dataset.notes, *msm_notes)]
        output.summaries.append(
            {
                "name": dataset_name,
                "lag_ns": kinetic_dataset.lag_ns,
                "lags_per_step": lags_per_step,
                "slowest_timescale_ns": round(slowest_timescale_frames * kinetic_dataset.timestep_ns, 6),
                "populations": msm.populations.round(4).tolist(),
            }
        )
    return output
