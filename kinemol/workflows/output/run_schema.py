"""The types of run.json. Every key is a stored name.

A `*Fields` type lists what a command passes to `write_run_record`, and its `*Record` type adds the header.
"""

from typing import Any, NotRequired, TypedDict


class RunHeader(TypedDict):
    """The keys that identify a JSON object as a run record.

    Attributes:
        format_version: The version of this schema.
        kinemol_version: The release that wrote the record.
        command: The name of the command.
    """

    format_version: int
    kinemol_version: str
    command: str


class RunFields(TypedDict):
    """The fields of every command. `msm`, `forecast` and `evaluate` have no others.

    Attributes:
        inputs: Descriptions of the input files.
        model: The model's `name` and command-specific details, or None for `evaluate`.
        seed: The random seed.
        settings: The job's parameters.
        notes: What was dropped or repaired, and what limits the result.
    """

    inputs: dict[str, Any]
    model: dict[str, Any] | None
    seed: int
    settings: dict[str, Any]
    notes: list[str]


class RepresentativeRecord(TypedDict):
    """The medoid of one cluster of frames.

    Attributes:
        file: Its PDB file, relative to the output directory.
        frame: Its zero-based index in ensemble.xtc.
        cluster_share: The fraction of frames in its cluster.
    """

    file: str
    frame: int
    cluster_share: float


class SampleRunFields(RunFields):
    """The fields of `sample`.

    Attributes:
        time_ordered: Always False, because sampled frames are not a time series.
        drawn_from_input: The number of leading frames that were sampled directly from the input structure.
        equilibrium: Whether frame counts estimate populations.
        mean_rmsf_angstrom: The mean Cα RMSF.
        ligands: The labels of the bound ligands.
        marked: The residue ranges of each residue mark.
        unsound_frames: The indices of frames with a clash or a strained bond.
        representatives: The cluster medoids.
    """

    time_ordered: bool
    drawn_from_input: int
    equilibrium: bool
    mean_rmsf_angstrom: float
    ligands: list[str]
    marked: dict[str, list[str]]
    unsound_frames: list[int]
    representatives: list[RepresentativeRecord]


class SimulateRunFields(RunFields):
    """The fields of `simulate`.

    Attributes:
        time: A note on the meaning of coarse-grained time.
        replica_frames: The number of frames of each replica.
        resumed_at_step: The step from which a stopped run resumed, or None.
        blown_up: The index and the last step of each unstable replica.
        mean_kinetic_temperature_kelvin: The mean over all frames.
        representatives: The cluster medoids.
        warnings: The notes that limit the result.
    """

    time: str
    replica_frames: list[int]
    resumed_at_step: int | None
    blown_up: list[dict[str, int]]
    mean_kinetic_temperature_kelvin: float
    representatives: list[RepresentativeRecord]
    warnings: list[str]


class TrainRunFields(RunFields):
    """The fields of `train`. The optional ones depend on the kind of model.

    Attributes:
        msms: A summary of each protein's Markov state model.
        kl_of_rounds: CGSchNet's KL divergence in nats in each round of free-energy matching.
        prst: The results of fitting MolJEPA-World's PRST corrections.
        timescales_ns: MolJEPA-World's slowest relaxation times.
        final_training_loss: The mean loss of the last 100 steps.
        validation_losses: Pairs of step and loss.
        resumed: A note for each stage that resumed from a checkpoint.
        warnings: The notes that limit the result.
    """

    msms: NotRequired[list[dict[str, Any]]]
    kl_of_rounds: NotRequired[list[float]]
    prst: NotRequired[Any]
    timescales_ns: NotRequired[list[float]]
    final_training_loss: float
    validation_losses: list[tuple[int, float]]
    resumed: list[str]
    warnings: list[str]


class BatchRunFields(RunFields):
    """The fields of `batch`.

    Attributes:
        items: The number of items with each status.
    """

    items: dict[str, int]


class RunRecord(RunHeader, RunFields):
    """The common part of every run.json, and the whole record of `msm`, `forecast` and `evaluate`."""


class SampleRunRecord(RunHeader, SampleRunFields):
    """The run.json of `sample`."""


class SimulateRunRecord(RunHeader, SimulateRunFields):
    """The run.json of `simulate`."""


class TrainRunRecord(RunHeader, TrainRunFields):
    """The run.json of `train`."""


class BatchRunRecord(RunHeader, BatchRunFields):
    """The run.json of `batch`."""
