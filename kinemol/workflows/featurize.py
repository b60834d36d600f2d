"""The `featurize` job: vectorised persistence diagrams of every frame, and the file that stores them."""

import json
import os
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kinemol.data.discovery import discover_single_dataset
from kinemol.data.replicas import ReplicaSet
from kinemol.homology.structure_elements import StructureElements
from kinemol.inference.featurization import compute_homology_vectors, fit_structure_elements, sample_fitting_diagrams
from kinemol.io.structure_reader import StructureLike
from kinemol.io.trajectory_reader import TrajectorySource, to_source_list
from kinemol.utils.arrays import Array
from kinemol.utils.complex_names import validate_complex_name
from kinemol.utils.errors import InvalidParameterError, KinemolError, OutputConflictError
from kinemol.utils.filesystem import write_atomically
from kinemol.utils.hashing import hash_content
from kinemol.utils.progress import ProgressOption, open_progress_bar
from kinemol.workflows.feature_report import get_report_path, is_owned_feature_report, write_feature_report
from kinemol.workflows.notes import emit_notes
from kinemol.workflows.option_specs import DEFAULT_COMPLEX, SEED
from kinemol.workflows.options import validate_device_name
from kinemol.workflows.output.directory import create_staging_directory, keep_results_on_conflict, resolve_output_path
from kinemol.workflows.output.embedded_checksums import is_owned_feature_file
from kinemol.workflows.output.ownership import InputFiles, validate_replaceable

if TYPE_CHECKING:
    import torch

FEATURES_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Features:
    """The result of `featurize`.

    Attributes:
        vectors: The frames of all replicas in order, with shape (frame_count, 3 × 128): H0, H1, then H2.
        lengths: The frame count of each replica.
        complex: The name of the simplicial complex.
        elements: The structure elements that vectorised the diagrams.
        timestep_ns: The time between frames, or None if it is unknown.
        inputs: The name of each replica.
        notes: What the reader dropped or repaired.
    """

    vectors: Array
    lengths: list[int]
    complex: str
    elements: StructureElements
    timestep_ns: float | None
    inputs: list[str]
    notes: list[str]

    @property
    def replicas(self) -> list[Array]:
        """`vectors`, split into one array per replica."""
        return np.split(self.vectors, np.cumsum(self.lengths)[:-1])

    def save(self, path: Path) -> None:
        """Write the .npz file `path` atomically."""
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(
                file,
                allow_pickle=False,
                format_version=FEATURES_FORMAT_VERSION,
                features=self.vectors,
                features_sha256=hash_content(self.vectors),
                lengths=self.lengths,
                complex=self.complex,
                timestep_ns=np.nan if self.timestep_ns is None else self.timestep_ns,
                elements_hash=self.elements.hash,
                about=json.dumps({"inputs": self.inputs, "notes": self.notes}),
                **self.elements.get_arrays(),
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Features:
        """Read the .npz file `path`.

        Raises:
            KinemolError: If the file is truncated, has a newer format, or was not written by `featurize`.
        """
        try:
            with np.load(path) as archive:
                arrays = dict(archive)
            if arrays["format_version"] > FEATURES_FORMAT_VERSION:
                raise KinemolError(f"{path} has format {arrays['format_version']}.", "Upgrade kinemol to open it.")
            features = cls(
                vectors=arrays["features"],
                lengths=arrays["lengths"].tolist(),
                complex=str(arrays["complex"]),
                elements=StructureElements().set_arrays(arrays["centres"], arrays["widths"], arrays["thresholds"]),
                timestep_ns=None if np.isnan(arrays["timestep_ns"]) else float(arrays["timestep_ns"]),
                **json.loads(str(arrays["about"])),
            )
        except KinemolError:
            raise
        except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise KinemolError(f"{path} is truncated, or was not written by kinemol featurize.") from error
        if features.elements.hash != str(arrays["elements_hash"]):
            raise KinemolError(f"The structure elements in {path} are not those that its vectors were made with.")
        return features


def featurize(
    trajectories: TrajectorySource | Sequence[TrajectorySource],
    *,
    top: StructureLike | None = None,
    output: str | os.PathLike[str] | None = None,
    complex: str | None = None,
    model: object = None,
    timestep_ns: float | None = None,
    temperature_kelvin: float | None = None,
    replicas: str | Collection[int] | None = None,
    seed: int = SEED.default,
    overwrite: bool = False,
    device: "str | torch.device | None" = None,  # noqa: UP037 (inspect.signature must work without torch imported)
    progress: ProgressOption = True,
) -> Features:
    """Compute a vector of 384 persistent homology features for each frame.

    Args:
        trajectories: The replicas of one protein.
        top: Their topology, if the trajectory format has none.
        output: An .npz file to write as well, with NAME.report.html in the same directory.
        complex: "mflood" (the default), "flood", "alpha", "alpha-ca" or "rips-ca".
        model: A `VAMPNet`, `Features`, or the path of either. Its complex and structure elements are used, so that
            the vectors are comparable with its own. By default the elements are fitted to these frames.
        timestep_ns: The time between frames, if the files do not store it.
        temperature_kelvin: Selects among the temperatures of an mdCATH file.
        replicas: Selects among the replicas of an mdCATH file, such as "0-3".
        seed: The seed for fitting the structure elements.
        overwrite: Whether to replace an unmodified feature file at `output`.
        device: Validated as in the other jobs. This one always uses the CPU.
        progress: Whether to show a progress bar, or a callback that receives a label, a count and a total.

    Raises:
        KinemolError: If an input cannot be read, `complex` is not that of `model`, or `output` must not be replaced.
    """
    validate_device_name(device)
    dataset = discover_single_dataset(to_source_list(trajectories), top, temperature_kelvin, timestep_ns, replicas)
    input_files = InputFiles(model=model, entries=[dataset])
    output_path = None
    if output is not None:
        output_path = resolve_output_path(Path(output).parent) / Path(output).name
        _validate_output_files(output_path, overwrite, input_files)
    seed = SEED.validate(seed)
    replica_set = ReplicaSet(dataset.sources, dataset.topology, cache_frames=True)
    complex_name = validate_complex_name(complex or DEFAULT_COMPLEX)
    timestep_notes: list[str] = []
    if dataset.timestep_ns is None:
        timestep_ns = replica_set.try_infer_timestep_ns()
    else:
        timestep_ns, timestep_notes = replica_set.infer_timestep_ns(dataset.timestep_ns)

    fitting_diagrams = {}
    if model is None:
        fitting_diagrams = sample_fitting_diagrams(replica_set, complex_name)
        elements = fit_structure_elements([fitting_diagrams], seed)
    else:
        model_complex_name, elements = _load_structure_elements(model)
        if complex is not None and complex_name != model_complex_name:
            raise InvalidParameterError(
                f"The model's structure elements were fitted to {model_complex_name} diagrams, and cannot describe "
                f"{complex_name}.",
                "Leave out $complex or $model.",
                parameter="complex",
            )
        complex_name = model_complex_name

    with open_progress_bar(f"Featurizing ({complex_name})", sum(replica_set.frame_counts), progress) as advance:
        vectors = compute_homology_vectors(replica_set, complex_name, elements, advance, fitting_diagrams)
    features = Features(
        vectors=vectors,
        lengths=replica_set.frame_counts,
        complex=complex_name,
        elements=elements,
        timestep_ns=timestep_ns,
        inputs=replica_set.names,
        notes=[*dataset.notes, *replica_set.structure.notes, *timestep_notes],
    )
    report_notes = []
    if output_path is not None:
        with create_staging_directory(output_path.parent) as staging_directory:
            staged_path = staging_directory / output_path.name
            features.save(staged_path)
            report_notes = write_feature_report(get_report_path(staged_path), features, replica_set, seed)
            with keep_results_on_conflict(staging_directory, output_path.parent):
                _validate_output_files(output_path, overwrite, input_files)
            output_path.parent.mkdir(parents=True, exist_ok=True)
            for staged_file in list(staging_directory.iterdir()):
                staged_file.replace(output_path.with_name(staged_file.name))
    emit_notes([*report_notes, *features.notes])
    return features


def _validate_output_files(output_path: Path, overwrite: bool, input_files: InputFiles) -> None:
    """Check that the job may write `output_path` and its report. Only the feature file needs `overwrite`."""
    validate_replaceable([output_path], is_owned_feature_file, input_files)
    validate_replaceable([get_report_path(output_path)], is_owned_feature_report, input_files)
    if output_path.exists() and not overwrite:
        raise OutputConflictError(
            f"{output_path} already exists.", "Choose another $output, or pass $overwrite.", parameter="output"
        )


def _load_structure_elements(model: object) -> tuple[str, StructureElements]:
    """Return the complex name and the structure elements of `model`, as `featurize` documents it."""
    if isinstance(model, str | os.PathLike) and Path(model).is_file():
        model = Features.load(model)
    if isinstance(model, Features):
        return model.complex, model.elements

    # transformers takes seconds to import, and nothing else here needs it.
    from kinemol.inference.kinetics.vampnet_features import get_structure_elements
    from kinemol.modeling.vampnet.model import VAMPNet

    vampnet = VAMPNet.from_pretrained(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(vampnet, VAMPNet):
        raise InvalidParameterError(
            f"model must be a VAMPNet, the result of featurize, or the path of either, got a {type(model).__name__}.",
            parameter="model",
        )
    return vampnet.config.complex, get_structure_elements(vampnet)
