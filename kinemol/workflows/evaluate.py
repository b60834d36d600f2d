"""The `evaluate` job: scoring ensembles from any source against reference simulations."""

import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from kinemol.data.discovery import discover_datasets, discover_single_dataset, is_multi_protein_input
from kinemol.data.splits import read_split_names
from kinemol.evaluation.comparison import EvaluationOptions, compare_ensembles
from kinemol.evaluation.multi_protein import evaluate_proteins
from kinemol.evaluation.protocols import select_protocol
from kinemol.io.structure_reader import StructureLike
from kinemol.io.trajectory_reader import TrajectorySource, get_source_name, to_source_list
from kinemol.utils.progress import ProgressOption
from kinemol.workflows.ensemble_discovery import discover_ensembles, find_batch_records
from kinemol.workflows.notes import emit_notes
from kinemol.workflows.option_specs import PROTOCOL
from kinemol.workflows.options import describe_input, validate_device_name
from kinemol.workflows.output.directory import stage_output_directory
from kinemol.workflows.output.evaluation_writer import write_comparison, write_multi_protein_results
from kinemol.workflows.output.ownership import InputFiles
from kinemol.workflows.output.run_record import write_run_record

if TYPE_CHECKING:
    import torch

OUTPUT_FILE_PATTERNS = ("metrics.json", "report.html", "summary.csv")


def evaluate(
    ensemble: TrajectorySource | Sequence[TrajectorySource],
    reference: TrajectorySource | Sequence[TrajectorySource],
    *,
    top: StructureLike | None = None,
    ensemble_top: StructureLike | None = None,
    output: str | os.PathLike[str] | None = None,
    protocol: str = PROTOCOL.default,
    fast_folder: bool = False,
    native: StructureLike | None = None,
    lag_ns: float | None = None,
    split: str | os.PathLike[str] | None = None,
    replicas: str | Collection[int] | None = None,
    timestep_ns: float | None = None,
    temperature_kelvin: float | None = None,
    overwrite: bool = False,
    device: "str | torch.device | None" = None,  # noqa: UP037 (inspect.signature must work without torch imported)
    progress: ProgressOption = True,
) -> dict[str, Any]:
    """Score ensembles against reference simulations.

    Args:
        ensemble: Trajectories, a directory with topology.pdb and trajectories, or a directory of such directories.
        reference: The replicas of one protein or, for a directory of ensembles, a directory with the same names.
        top: Topology of the reference, and of ensemble files that have none of their own.
        ensemble_top: Topology of the ensemble.
        output: Directory to write the files of `kinemol evaluate` to. None writes nothing.
        protocol: "paper" follows Appendix B of the MarS-FM-mFlood paper, and "upstream" MarS-FM's analysis code.
        fast_folder: Whether to weight frames by a Markov state model of 32 states, and describe the native state.
        native: The native structure. By default the first frame of the reference, at 320 K for mdCATH.
        lag_ns: TICA lag. By default it is selected from the implied timescales, or is 10 ns with `fast_folder`.
        split: A file that lists the names of the proteins to score, as for `train`.
        replicas: Selects the runs of an mdCATH file by replica index, as for `train`.
        timestep_ns: Time between reference frames, if the files do not record it.
        temperature_kelvin: Temperature of the reference, for free energies. Also selects the runs of an mdCATH file.
        overwrite: Whether to replace the results of an earlier run in `output`.
        device: Validated as in the other jobs, but unused: this job has no network and runs on the CPU.
        progress: Whether to show progress bars, or a progress callback.

    Returns:
        The contents of metrics.json. A metric that is undefined for the data is None, and "reasons" says why.

    Raises:
        KinemolError: If the inputs are invalid or of different proteins, or `output` cannot be written.
    """
    validate_device_name(device)
    options = EvaluationOptions(select_protocol(protocol, fast_folder), lag_ns, native)
    ensemble_sources = to_source_list(ensemble)
    reference_sources = to_source_list(reference)
    ensemble_specs = discover_ensembles(ensemble_sources, ensemble_top, top)
    has_many_proteins = is_multi_protein_input(reference_sources)
    if has_many_proteins:
        selected_names = read_split_names(split) or set(ensemble_specs)
        ensemble_specs = {name: spec for name, spec in ensemble_specs.items() if name in selected_names}
        reference_specs = discover_datasets(
            reference_sources, top, temperature_kelvin, timestep_ns, names=set(ensemble_specs), replicas=replicas
        )
    else:
        reference_specs = [discover_single_dataset(reference_sources, top, temperature_kelvin, timestep_ns, replicas)]
    ensemble_files = [source for spec in ensemble_specs.values() for source in (spec.topology, *spec.sources)]
    batch_records = find_batch_records(ensemble_sources)
    input_files = InputFiles(top, native, split, *ensemble_files, *batch_records, entries=reference_specs)
    with (
        nullcontext()
        if output is None
        else stage_output_directory(output, OUTPUT_FILE_PATTERNS, overwrite, input_files) as output_directory
    ):
        if has_many_proteins:
            metrics, notes = evaluate_proteins(ensemble_specs, reference_specs, options, progress)
        else:
            result = compare_ensembles(list(ensemble_specs.values()), reference_specs[0], options)
            metrics = result.metrics
            notes = [*result.notes, *result.structure.notes]
        if output_directory is not None:
            run_record = write_run_record(
                output_directory,
                "evaluate",
                inputs={
                    "ensemble": list(map(describe_input, ensemble_sources)),
                    "reference": list(map(describe_input, reference_sources)),
                    "top": None if top is None else describe_input(top),
                    "native": None if native is None else describe_input(native),
                },
                model=None,
                seed=0,
                settings={
                    "protocol": options.protocol.name,
                    "fast_folder": fast_folder,
                    "lag_ns": lag_ns,
                    "timestep_ns": timestep_ns,
                    "temperature_kelvin": temperature_kelvin,
                },
                notes=notes,
            )
            if has_many_proteins:
                write_multi_protein_results(output_directory, metrics, run_record)
            else:
                write_comparison(output_directory, get_source_name(ensemble_sources[0]), result, run_record)
            notes = run_record["notes"]
    emit_notes(notes)
    return metrics
