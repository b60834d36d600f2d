"""The `simulate` job: coarse-grained Cα trajectories of many replicas of one structure."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import mdtraj
import numpy as np
import torch

from kinemol.inference.domain_validation import validate_simulation_input
from kinemol.inference.dynamics.langevin import LangevinIntegrator, SimulationFrames, build_extended_chain
from kinemol.io.mdtraj_conversion import to_mdtraj_trajectory
from kinemol.io.native_paths import open_trajectory_file
from kinemol.io.partial_structure_reader import read_calpha_trace
from kinemol.io.structure_reader import StructureLike
from kinemol.io.timestamps import make_synthetic_timestamps
from kinemol.io.trajectory_reader import MAX_FRAME_COUNT
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.protein.superposition import superpose_coordinates
from kinemol.report.pages import render_simulation_page
from kinemol.utils.device import resolve_device
from kinemol.utils.errors import InvalidParameterError, KinemolError
from kinemol.utils.hashing import compute_fingerprint
from kinemol.utils.progress import ProgressOption, open_progress_bar
from kinemol.utils.tables import write_table
from kinemol.workflows.notes import emit_notes
from kinemol.workflows.option_specs import DEFAULT_CGSCHNET_CHECKPOINT, REPLICA_COUNT, SEED, STEP_COUNT, STRIDE
from kinemol.workflows.options import describe_input, load_model
from kinemol.workflows.output.checkpoint_files import CheckpointFiles
from kinemol.workflows.output.directory import (
    RESUME_DIRECTORY_NAME,
    lock_directory,
    resolve_output_path,
    stage_output_directory,
    validate_output_directory,
)
from kinemol.workflows.output.ensemble_writer import ENSEMBLE_FILE_PATTERNS, write_ensemble
from kinemol.workflows.output.ownership import InputFiles
from kinemol.workflows.output.reports import write_report
from kinemol.workflows.output.run_record import write_run_record
from kinemol.workflows.output.run_schema import SimulateRunRecord
from kinemol.workflows.output.simulation_checkpoint import SimulationCheckpoint

OUTPUT_FILE_PATTERNS = (*ENSEMBLE_FILE_PATTERNS, "frames.csv")
COARSE_GRAINED_TIME_NOTE = "Coarse-grained time is not physical time: the force field gives populations, not rates."
_TARGET_CHUNK_SECONDS = 2.0
_MAX_CHUNK_BEAD_COUNT = 1 << 21  # frames × replicas × beads
_MAX_CHUNK_GROWTH_FACTOR = 16


def simulate(
    structure: StructureLike,
    steps: int = STEP_COUNT.default,
    *,
    replicas: int = REPLICA_COUNT.default,
    stride: int = STRIDE.default,
    extended: bool = False,
    model: CGSchNet | str | os.PathLike[str] | None = None,
    seed: int = SEED.default,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    chains: str | Sequence[str] | None = None,
    temperature_kelvin: float | None = None,
    device: str | torch.device | None = None,
    progress: ProgressOption = True,
) -> mdtraj.Trajectory:
    """Run Langevin dynamics of the Cα chain. Coarse-grained time is not physical time.

    Args:
        structure: As for `sample`. A file with only Cα atoms is sufficient.
        steps: The number of steps of each replica, which is rounded up to a multiple of `stride`.
        replicas: The number of independent replicas.
        stride: The number of steps between saved frames.
        extended: Whether to start from a straight chain instead of the structure's conformation.
        model: A `CGSchNet`, which is moved to `device`, or anything that `CGSchNet.from_pretrained` accepts.
        seed: The random seed. The same seed gives the same frames.
        output: A directory in which to write the files of `kinemol simulate` as well. A stopped run there resumes.
        overwrite: Whether to replace the unmodified files of an earlier run in `output`.
        chains: The chains to keep, such as "A,B". The default is all.
        temperature_kelvin: Must equal the model's, since a free energy holds at one temperature.
        device: "cpu", which is the default, "cuda" or "cuda:N".
        progress: Whether to show a progress bar, or a callback that receives a label, a count and a total.

    Returns:
        The frames of one replica after another, in nanometres and superposed on the input. A replica that becomes
        unstable contributes its earlier frames, and a warning.

    Raises:
        KinemolError: If the input cannot be read or lies outside the model's domain, every replica becomes unstable
            before its first frame, or `output` must not be replaced.
    """
    job = SimulateJob(
        structure,
        steps,
        replicas=replicas,
        stride=stride,
        extended=extended,
        model=model,
        seed=seed,
        chains=chains,
        temperature_kelvin=temperature_kelvin,
        device=device,
        progress=progress,
    )
    if output is None:
        chunks = list(job.iterate_frames(0))
        is_stable = np.concatenate([chunk.is_stable for chunk in chunks], axis=1)
        xyz_angstrom = np.concatenate([chunk.xyz_angstrom for chunk in chunks], axis=1)[is_stable]
        job.validate_has_frames()
        notes = [*job.notes, *job.trace.notes]
    else:
        notes = job.write(output, overwrite)["notes"]
        with open_trajectory_file(resolve_output_path(output) / "ensemble.xtc") as xtc_file:
            xyz_nm = xtc_file.read()[0]
        xyz_angstrom = xyz_nm * 10
    emit_notes(notes)
    ensemble = to_mdtraj_trajectory(job.trace, xyz_angstrom)
    ensemble.time = make_synthetic_timestamps(np.arange(len(xyz_angstrom)))
    return ensemble


class SimulateJob:
    """A validated call of `simulate`, which documents the arguments. `write` holds one chunk of frames at a time.

    Attributes:
        trace: The Cα atoms of the selected chains.
    """

    def __init__(
        self,
        structure: StructureLike,
        steps: int = STEP_COUNT.default,
        *,
        replicas: int = REPLICA_COUNT.default,
        stride: int = STRIDE.default,
        extended: bool = False,
        model: CGSchNet | str | os.PathLike[str] | None = None,
        seed: int = SEED.default,
        chains: str | Sequence[str] | None = None,
        temperature_kelvin: float | None = None,
        device: str | torch.device | None = None,
        progress: ProgressOption = True,
    ) -> None:
        self._requested_step_count = STEP_COUNT.validate(steps)
        self._seed = SEED.validate(seed)
        self._progress = progress
        self._stride = min(self._requested_step_count, STRIDE.validate(stride))
        self._frames_per_replica = math.ceil(self._requested_step_count / self._stride)
        self._step_count = self._frames_per_replica * self._stride
        replicas = REPLICA_COUNT.validate(replicas)
        if self._frames_per_replica * replicas > MAX_FRAME_COUNT:
            raise InvalidParameterError(
                f"{replicas} replicas of {steps:,} steps at a stride of {stride} would keep more than "
                f"{MAX_FRAME_COUNT:,} frames.",
                "Give a longer $stride.",
                parameter="stride",
            )
        self._input_files = InputFiles(structure, model=model)
        trace = read_calpha_trace(structure)
        device = resolve_device(device, prefer_cuda=False)
        self.trace = trace if chains is None else trace.select_chains(chains)
        self._model = load_model(CGSchNet, DEFAULT_CGSCHNET_CHECKPOINT if model is None else model, device)
        validate_simulation_input(self._model, self.trace, temperature_kelvin)

        start_xyz = build_extended_chain(len(self.trace)) if extended else self.trace.atoms_angstrom
        initial_positions = np.tile(start_xyz - start_xyz.mean(axis=0), (replicas, 1, 1))
        self._integrator = LangevinIntegrator(self._model, self.trace.sequence)
        self._integrator_state = self._integrator.initialize_state(initial_positions, self._seed)
        self._inputs = {
            "structure": describe_input(structure),
            "chains": self.trace.chains,
            "sequence": self.trace.sequence,
        }
        config = self._model.config
        self._settings = {  # the order of these keys enters the fingerprint that a stopped run stores
            "steps": self._step_count,
            "replicas": replicas,
            "stride": self._stride,
            "extended": bool(extended),
            "temperature_kelvin": config.temperature_kelvin,
            "step_fs": config.step_fs,
            "friction_per_ps": config.friction_per_ps,
            "device": str(device),
        }

    @property
    def unstable_replicas(self) -> list[dict[str, int]]:
        """The index of each replica that became unstable, and the step at which it did."""
        return [
            {"replica": replica_index, "step": int(self._integrator_state.step_counts[replica_index]) + 1}
            for replica_index in np.flatnonzero(~self._integrator_state.is_stable).tolist()
        ]

    @property
    def notes(self) -> list[str]:
        """The notes about the steps simulated so far."""
        notes = []
        if self._step_count != self._requested_step_count:
            notes.append(f"Ran {self._step_count} steps, to end on a frame.")
        for failure in self.unstable_replicas:
            notes.append(
                f"Replica {failure['replica']} blew up at step {failure['step']}. Its frames before that are kept."
            )
        return notes

    @property
    def _has_frames(self) -> bool:
        return bool((self._integrator_state.step_counts >= self._stride).any())

    def iterate_frames(self, start_frame_index: int) -> Iterator[SimulationFrames]:
        """Yield superposed chunks that take about two seconds each, from the frame `start_frame_index` on."""
        integrator_state = self._integrator_state
        max_chunk_length = _MAX_CHUNK_BEAD_COUNT / integrator_state.positions[..., 0].size
        frame_index = start_frame_index
        chunk_length = 1
        with open_progress_bar("Simulating", self._step_count, self._progress) as advance:
            advance(frame_index * self._stride)
            while frame_index < self._frames_per_replica and integrator_state.is_stable.any():
                chunk_length = min(chunk_length, self._frames_per_replica - frame_index)
                start_time = time.perf_counter()
                chunk = self._integrator.run(integrator_state, chunk_length, self._stride)
                chunk.xyz_angstrom[chunk.is_stable] = superpose_coordinates(
                    chunk.xyz_angstrom[chunk.is_stable], self.trace.atoms_angstrom
                )
                yield chunk
                advance(chunk_length * self._stride)
                frame_index += chunk_length
                target_length = chunk_length * _TARGET_CHUNK_SECONDS / (time.perf_counter() - start_time)
                target_length = min(target_length, _MAX_CHUNK_GROWTH_FACTOR * chunk_length, max_chunk_length)
                chunk_length = max(1, int(target_length))

    def validate_has_frames(self) -> None:
        """Raise `KinemolError` if every replica became unstable before its first frame."""
        if not self._has_frames:
            raise KinemolError(
                f"Every replica blew up within {self._integrator_state.step_counts.max() + 1} steps. "
                f"{self.trace.name} may have overlapping residues.",
                "Try $extended, or train the model on more data.",
                parameter="structure",
            )

    def write(self, output: str | os.PathLike[str], overwrite: bool) -> SimulateRunRecord:
        """Simulate into the directory `output`, resuming a stopped run there, and return the content of its run.json.

        Args:
            output: The output directory.
            overwrite: Whether to replace the unmodified files of an earlier run.
        """
        output_directory = validate_output_directory(output, OUTPUT_FILE_PATTERNS, overwrite, self._input_files)
        with lock_directory(output_directory):
            checkpoint_files = CheckpointFiles(output_directory / RESUME_DIRECTORY_NAME, "simulate", self._input_files)
            replica_count = len(self._integrator_state.positions)
            checkpoint = SimulationCheckpoint(checkpoint_files, self._compute_fingerprint(), replica_count)
            checkpoint.resume(self._integrator_state, self._frames_per_replica, overwrite)
            resumed_step = checkpoint.frame_count * self._stride
            for chunk in self.iterate_frames(checkpoint.frame_count):
                checkpoint.append(chunk, self._integrator_state)
            if not self._has_frames:
                checkpoint_files.remove_files()
            self.validate_has_frames()
            with stage_output_directory(
                output_directory, OUTPUT_FILE_PATTERNS, overwrite, self._input_files
            ) as staging_directory:
                run = self._write_results(staging_directory, checkpoint, resumed_step)
            checkpoint_files.remove_files()
        return run

    def _compute_fingerprint(self) -> str:
        """Return the identity of the run. A stopped run may resume with another step count or device."""
        settings = {key: value for key, value in self._settings.items() if key not in ("steps", "device")}
        weights = (tensor.cpu().numpy() for tensor in self._model.state_dict().values())
        return compute_fingerprint(
            [settings, self._seed, self._model.config.mass_dalton], [self.trace.atoms_angstrom, *weights]
        )

    def _write_results(self, directory: Path, checkpoint: SimulationCheckpoint, resumed_step: int) -> SimulateRunRecord:
        frame_counts = (self._integrator_state.step_counts // self._stride).tolist()
        first_frame_count = next(count for count in frame_counts if count > 0)
        energies = checkpoint.energies  # (replicas, frames, 2): potential energy and kinetic temperature
        ensemble = write_ensemble(
            directory, self.trace, checkpoint.iterate_chunks(len(self.trace)), sum(frame_counts), first_frame_count
        )
        write_table(
            directory / "frames.csv",
            ["replica", "step", "potential_kcal_per_mol", "kinetic_temperature_kelvin"],
            (
                (replica_index, frame_number * self._stride, round(potential, 3), round(temperature, 1))
                for replica_index, frame_count in enumerate(frame_counts)
                for frame_number, (potential, temperature) in enumerate(
                    energies[replica_index, :frame_count].tolist(), start=1
                )
            ),
        )
        run: SimulateRunRecord = write_run_record(
            directory,
            "simulate",
            inputs=self._inputs,
            model={"name": self._model.name_or_path, "sequences": self._model.config.sequences},
            seed=self._seed,
            settings=self._settings,
            time=COARSE_GRAINED_TIME_NOTE,
            replica_frames=frame_counts,
            resumed_at_step=resumed_step or None,
            blown_up=self.unstable_replicas,
            mean_kinetic_temperature_kelvin=round(float(np.nanmean(energies[..., 1], dtype=float)), 1),
            representatives=ensemble.representatives,
            warnings=self.notes,
            notes=[*self.notes, *self.trace.notes, *ensemble.notes],
        )
        write_report(directory, run, lambda: render_simulation_page(ensemble.summary, energies[..., 0], dict(run)))
        return run
