"""The `sample` job: an ensemble of conformations from one structure."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import mdtraj
import numpy as np
import torch

from kinemol.inference.sampling.sampler import EnsembleSampler
from kinemol.io.mdtraj_conversion import to_mdtraj_trajectory
from kinemol.io.structure_reader import StructureLike, read_structure
from kinemol.io.timestamps import make_synthetic_timestamps
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.report.pages import render_ensemble_page
from kinemol.utils.arrays import Array
from kinemol.utils.device import resolve_device
from kinemol.utils.progress import ProgressOption, open_progress_bar
from kinemol.workflows.notes import emit_notes
from kinemol.workflows.option_specs import CONFORMATION_COUNT, DEFAULT_MARSFM_CHECKPOINT, SEED
from kinemol.workflows.options import describe_input, load_model
from kinemol.workflows.output.directory import stage_output_directory
from kinemol.workflows.output.ensemble_writer import ENSEMBLE_FILE_PATTERNS, write_ensemble
from kinemol.workflows.output.ownership import InputFiles
from kinemol.workflows.output.reports import write_report
from kinemol.workflows.output.run_record import write_run_record
from kinemol.workflows.output.run_schema import SampleRunRecord


def sample(
    structure: StructureLike,
    n: int = CONFORMATION_COUNT.default,
    *,
    model: MarsFM | str | os.PathLike[str] | None = None,
    seed: int = SEED.default,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    chains: str | Sequence[str] | None = None,
    assembly: int | str | None = None,
    apo: bool = False,
    raw: bool = False,
    temperature_kelvin: float | None = None,
    device: str | torch.device | None = None,
    progress: ProgressOption = True,
) -> mdtraj.Trajectory:
    """Draw `n` heavy-atom conformations, superposed on the input. They are not ordered in time.

    Args:
        structure: A PDB, mmCIF or GRO file, a PDB id, an mdtraj trajectory, or the result of `read_structure`.
        n: The number of conformations.
        model: A `MarsFM`, which is moved to `device`, or anything that `MarsFM.from_pretrained` accepts.
        seed: The random seed. The same seed gives the same frames.
        output: A directory in which to write the files of `kinemol sample` as well.
        overwrite: Whether to replace the unmodified files of an earlier run in `output`.
        chains: The chains to keep, such as "A,B". The default is all.
        assembly: The biological assembly to build.
        apo: Whether to remove ligands, metals and nucleic acids first.
        raw: Whether to skip the geometry projection, and use the original adaptive solver.
        temperature_kelvin: A temperature within the model's range. The default is the model's.
        device: The default is the CPU for a model with the elastic source, such as the default one. For other models
            it is CUDA if that is available.
        progress: Whether to show a progress bar, or a callback that receives a label, a count and a total.

    Returns:
        A trajectory in nanometres. The `segment_id` of a marked residue is "low_confidence" or "gap_end".

    Raises:
        KinemolError: If the input cannot be read or lies outside the model's domain, or `output` must not be replaced.
    """
    job = SampleJob(
        structure,
        n,
        model=model,
        seed=seed,
        chains=chains,
        assembly=assembly,
        apo=apo,
        raw=raw,
        temperature_kelvin=temperature_kelvin,
        device=device,
        progress=progress,
    )
    protein = job.sampler.structure
    xyz_angstrom = np.empty((job.frame_count, *protein.atoms_angstrom.shape), dtype=np.float32)
    if output is None:
        for _ in job.iterate_frames(xyz_angstrom):
            pass
        notes = [*protein.notes, *job.notes]
    else:
        notes = job.write(output, overwrite, xyz_angstrom)["notes"]
    emit_notes(notes)
    ensemble = to_mdtraj_trajectory(protein, xyz_angstrom)
    ensemble.time = make_synthetic_timestamps(np.arange(job.frame_count))
    return ensemble


class SampleJob:
    """A validated call of `sample`, which documents the arguments. `write` holds one chunk of frames at a time.

    Args:
        input_metadata: For a `structure` that is already read, the "structure", "assembly" and "apo" that it was
            read with, which run.json records.

    Attributes:
        frame_count: The number of conformations.
        sampler: The sampler, with the loaded model and structure.
    """

    def __init__(
        self,
        structure: StructureLike,
        n: int = CONFORMATION_COUNT.default,
        *,
        model: MarsFM | str | os.PathLike[str] | None = None,
        seed: int = SEED.default,
        chains: str | Sequence[str] | None = None,
        assembly: int | str | None = None,
        apo: bool = False,
        raw: bool = False,
        temperature_kelvin: float | None = None,
        device: str | torch.device | None = None,
        progress: ProgressOption = True,
        input_metadata: dict[str, Any] | None = None,
    ) -> None:
        self._input_files = InputFiles(structure, input_metadata and input_metadata["structure"], model=model)
        input_metadata = input_metadata or {
            "structure": describe_input(structure),
            "assembly": None if assembly is None else str(assembly),
            "apo": apo,
        }
        structure = read_structure(structure, chains=chains, assembly=assembly, apo=apo)
        self.frame_count = CONFORMATION_COUNT.validate(n)
        self._seed = SEED.validate(seed)
        self._progress = progress
        model = load_model(MarsFM, DEFAULT_MARSFM_CHECKPOINT if model is None else model)
        device = resolve_device(device, prefer_cuda=model.config.source != "elastic")
        self.sampler = EnsembleSampler(model.to(device), structure, temperature_kelvin, raw=raw)
        self._inputs = input_metadata | {"chains": structure.chains, "sequences": structure.sequences}
        self._settings = {
            "n": self.frame_count,
            "raw": bool(raw),
            "temperature_kelvin": float(self.sampler.temperature_kelvin),
            "solver": "dopri5" if raw else model.config.solver,
            "solver_steps": None if raw else model.config.solver_steps,
            "device": str(device),
        }

    @property
    def notes(self) -> list[str]:
        """The notes about the frames sampled so far."""
        invalid_count = len(self.sampler.invalid_frame_indices)
        if invalid_count == 0:
            return []
        return [f"A clash or a strained bond could not be removed from {invalid_count} of {self.frame_count} frames."]

    def iterate_frames(self, frame_buffer: Array | None = None) -> Iterator[Array]:
        """Yield chunks of shape (frames, atoms, 3) in Å, and copy them into `frame_buffer` if it is given."""
        start_index = 0
        with open_progress_bar("Sampling", self.frame_count, self._progress) as advance:
            for chunk in self.sampler.iterate_frames(self.frame_count, self._seed):
                if frame_buffer is not None:
                    frame_buffer[start_index : start_index + len(chunk)] = chunk
                start_index += len(chunk)
                advance(len(chunk))
                yield chunk

    def write(
        self, output: str | os.PathLike[str], overwrite: bool, frame_buffer: Array | None = None
    ) -> SampleRunRecord:
        """Sample into the directory `output`, and return the content of its run.json.

        Args:
            output: The output directory.
            overwrite: Whether to replace the unmodified files of an earlier run.
            frame_buffer: An array of shape (frame_count, atoms, 3) that also receives the frames, in Å.
        """
        structure = self.sampler.structure
        model = self.sampler.model
        with stage_output_directory(output, ENSEMBLE_FILE_PATTERNS, overwrite, self._input_files) as directory:
            ensemble = write_ensemble(directory, structure, self.iterate_frames(frame_buffer), self.frame_count)
            run: SampleRunRecord = write_run_record(
                directory,
                "sample",
                inputs=self._inputs,
                model={"name": model.name_or_path, "source": model.config.source, "scope": model.config.scope},
                seed=self._seed,
                settings=self._settings,
                time_ordered=False,
                drawn_from_input=self.sampler.scheme.count_input_children(self.frame_count),
                equilibrium=model.config.burn_in > 0,
                mean_rmsf_angstrom=round(float(ensemble.summary.rmsf_angstrom.mean()), 3),
                ligands=[ligand.label for ligand in structure.ligands],
                marked={
                    mark: structure.format_residue_ranges(structure.residue_marks == mark)
                    for mark in sorted(set(structure.residue_marks.tolist()) - {""})
                },
                unsound_frames=self.sampler.invalid_frame_indices,
                representatives=ensemble.representatives,
                notes=[*structure.notes, *ensemble.notes, *self.notes],
            )
            write_report(directory, run, lambda: render_ensemble_page(ensemble.summary, dict(run)))
        return run
