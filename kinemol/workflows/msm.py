"""The `msm` job: a Markov state model of one protein's trajectories."""

import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from functools import partial

import torch

from kinemol.data.discovery import discover_single_dataset
from kinemol.data.replicas import ReplicaSet
from kinemol.inference.kinetics.analysis import (
    MarkovStateModel,
    analyse_kinetics,
    sample_state_frames,
    select_best_features,
)
from kinemol.inference.kinetics.dataset import KineticDataset
from kinemol.inference.kinetics.estimator import KineticEstimator
from kinemol.inference.kinetics.feature_extraction import KineticFeatureExtractor, select_candidate_features
from kinemol.io.structure_reader import StructureLike
from kinemol.io.trajectory_reader import TrajectorySource, to_source_list
from kinemol.modeling.pretrained import CHECKPOINT_FILE_NAMES
from kinemol.modeling.vampnet.model import VAMPNet
from kinemol.training.runner import TrainingRunner
from kinemol.training.vampnet.train import train_vampnet
from kinemol.utils.device import resolve_device
from kinemol.utils.progress import ProgressOption, open_progress_bar
from kinemol.workflows.notes import emit_notes
from kinemol.workflows.option_specs import BURN_IN, MSM_FEATURES, SEED, START_COUNT, STATE_COUNT
from kinemol.workflows.options import describe_input, load_model
from kinemol.workflows.output.directory import stage_output_directory
from kinemol.workflows.output.msm_writer import write_msm_results, write_start_structures
from kinemol.workflows.output.ownership import InputFiles
from kinemol.workflows.output.run_record import write_run_record

OUTPUT_FILE_PATTERNS = (
    "metrics.json",
    "states.csv",
    "msm.npz",
    "report.html",
    *(f"vampnet/{name}" for name in CHECKPOINT_FILE_NAMES),
    "starts/state_[0-9]*_[0-9]*.pdb",
    "starts/state_[0-9]*_[0-9]*.cif",
    "states/state_[0-9]*[0-9].pdb",
    "states/state_[0-9]*[0-9].cif",
)


def msm(
    trajectories: TrajectorySource | Sequence[TrajectorySource],
    *,
    top: StructureLike | None = None,
    output: str | os.PathLike[str] | None = None,
    lag_ns: float | None = None,
    timestep_ns: float | None = None,
    features: str = MSM_FEATURES.default,
    n_states: int = STATE_COUNT.default,
    model: VAMPNet | str | os.PathLike[str] | None = None,
    temperature_kelvin: float | None = None,
    replicas: str | Collection[int] | None = None,
    burn_in: float = BURN_IN.default,
    starts: int = START_COUNT.default,
    seed: int = SEED.default,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: ProgressOption = True,
) -> MarkovStateModel:
    """Estimate and validate a Markov state model of one protein's replicas.

    Args:
        trajectories: Time-ordered replicas of one protein.
        top: Topology of trajectory files that contain none.
        output: Directory to write the files of `kinemol msm` to. None writes nothing.
        lag_ns: Lag time. By default, the lag at which the slowest implied timescale reaches a plateau.
        timestep_ns: Time between frames, if the files do not record it.
        features: A complex of `featurize` (with a VAMPNet), "rg-ssf", "tica" or "tica-torsions". "auto" selects the
            best of "mflood" and those three by cross-validation.
        n_states: Number of k-means states, from 2 to 500.
        model: A trained VAMPNet or its name, to use instead of training one.
        temperature_kelvin: Selects the runs of an mdCATH file by temperature.
        replicas: Selects the runs of an mdCATH file by replica index.
        burn_in: Fraction of each replica to discard at its start.
        starts: Number of random frames of each state to write as starting structures for `sample`.
        seed: Seed of training, clustering, the bootstrap and `starts`.
        overwrite: Whether to replace the results of an earlier run in `output`.
        device: Device of the VAMPNet.
        progress: Whether to show progress bars, or a progress callback.

    Raises:
        KinemolError: If the input is invalid or too short for a connected model, or `output` cannot be written.
    """
    seed = SEED.validate(seed)
    state_count = STATE_COUNT.validate(n_states)
    spec = discover_single_dataset(to_source_list(trajectories), top, temperature_kelvin, timestep_ns, replicas)
    replica_set = ReplicaSet(spec.sources, spec.topology, burn_in, cache_frames=True)
    device = resolve_device(device)
    starts_per_state = START_COUNT.validate(starts)
    vampnet = None if model is None else load_model(VAMPNet, model, device)
    feature_names = select_candidate_features(features.lower(), vampnet, replica_set.structure.sequence)
    input_files = InputFiles(model=model, entries=[spec])
    progress_factory = partial(open_progress_bar, progress=progress)
    trainer = partial(train_vampnet, device=device, runner=TrainingRunner(progress_factory))
    with (
        nullcontext()
        if output is None
        else stage_output_directory(output, OUTPUT_FILE_PATTERNS, overwrite, input_files) as output_directory
    ):
        dataset = KineticDataset(replica_set, spec.timestep_ns, lag_ns)
        extractors = [
            KineticFeatureExtractor(name, [dataset], seed, vampnet, progress=progress_factory) for name in feature_names
        ]
        selection = select_best_features(
            [KineticEstimator(extractor, trainer) for extractor in extractors], state_count
        )
        analysis = analyse_kinetics(selection, state_count, spec.notes)
        notes = [*analysis.model.notes, *replica_set.structure.notes]
        if output_directory is not None:
            run_record = write_run_record(
                output_directory,
                "msm",
                inputs={
                    "trajectories": list(map(describe_input, replica_set.sources)),
                    "top": None if top is None else describe_input(top),
                },
                model={"name": None if vampnet is None else vampnet.name_or_path, "features": analysis.model.features},
                seed=seed,
                settings={
                    "features": features,
                    "states": state_count,
                    "lag_ns": lag_ns,
                    "timestep_ns": timestep_ns,
                    "burn_in": burn_in,
                },
                notes=notes,
            )
            if starts_per_state:
                start_frame_indices = sample_state_frames(analysis.model.paths, starts_per_state, seed)
                write_start_structures(output_directory / "starts", replica_set, start_frame_indices)
            if selection.estimator.vampnet is not None:
                selection.estimator.vampnet.save_pretrained(output_directory / "vampnet")
            write_msm_results(output_directory, analysis, replica_set, run_record)
            notes = run_record["notes"]
    emit_notes(notes)
    return analysis.model
