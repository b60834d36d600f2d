"""The Space's event handlers. Each validates its form, runs a workflow and publishes the results."""

import html
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import gradio as gr

from kinemol.app.fields import format_field_name
from kinemol.app.inputs import (
    MAX_RESIDUE_COUNT,
    parse_optional_duration_ns,
    resolve_structure,
    validate_count,
    validate_count_field,
    validate_trajectories,
)
from kinemol.app.results import JobResult, publish_results, remove_server_directories
from kinemol.app.retention import protect_uploads
from kinemol.io.structure_reader import read_structure
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.modeling.hub import read_model_type
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.modeling.pretrained import KinemolPreTrainedModel
from kinemol.utils.durations import parse_duration_ns
from kinemol.utils.errors import InvalidParameterError, KinemolError
from kinemol.utils.filesystem import list_bundled_checkpoints
from kinemol.workflows.forecast import forecast
from kinemol.workflows.msm import msm
from kinemol.workflows.notes import capture_notes
from kinemol.workflows.option_specs import DEFAULT_MARSFM_CHECKPOINT, SEED
from kinemol.workflows.options import validate_device_name
from kinemol.workflows.sample import SampleJob
from kinemol.workflows.simulate import SimulateJob

type ProgressCallback = Callable[[str, int, int], None]
type ModelClass = type[KinemolPreTrainedModel]

_GRADIO_PROGRESS = gr.Progress()  # Gradio passes a progress tracker to a parameter that has this type of default


class JobCancelledError(Exception):
    """Raised from the progress callback after the visitor presses Cancel."""


class JobService:
    """Runs the jobs of all visitors. They select among the operator's models by name, and never by a path.

    Gradio derives the Space's API from the names of the methods `sample`, `simulate`, `states` and `forecast`, and
    from the names of their parameters.

    Args:
        extra_models: The names, paths or Hub ids of models to offer in addition to the bundled ones.
        device: The device of every job. The default is each job's own.

    Attributes:
        result_paths: The downloads that Gradio must delete, even if they never reached their visitor.

    Raises:
        InvalidParameterError: If no tab uses the type of one of `extra_models`.
    """

    def __init__(self, extra_models: Sequence[str] = (), device: str | None = None) -> None:
        validate_device_name(device)
        self._device = device
        self._models: dict[ModelClass, dict[str, KinemolPreTrainedModel]] = {MarsFM: {}, CGSchNet: {}, MolJEPAWorld: {}}
        classes_by_model_type = {
            model_class.config_class.model_type: model_class  # type: ignore[union-attr]
            for model_class in self._models
        }
        bundled_names = sorted(list_bundled_checkpoints(), key=lambda name: name != DEFAULT_MARSFM_CHECKPOINT)
        for name in (*extra_models, *bundled_names):
            model_class = classes_by_model_type.get(read_model_type(name))
            if model_class is None:
                raise InvalidParameterError(f"The Space has no tab for the model {name}.", parameter="models")
            model = model_class.from_pretrained(name)
            model.name_or_path = Path(name).name
            self._models[model_class].setdefault(model.name_or_path, model)
        self._cancel_events: dict[str | None, threading.Event] = {}  # keyed by session
        self.result_paths: set[str] = set()

    def list_model_names(self, model_class: ModelClass) -> list[str]:
        """Return the names of the models of `model_class`, with the default first."""
        return list(self._models[model_class])

    def cancel(self, request: gr.Request) -> None:
        """Stop the running job of the session that sent `request`, at its next progress update."""
        cancel_event = self._cancel_events.get(request.session_hash)
        if cancel_event is not None:
            cancel_event.set()

    def sample(
        self,
        structure: str | None,
        pdb_id: str,
        n: float,
        chains: str,
        temperature: float | None,
        model: str,
        seed: float,
        request: gr.Request,
        progress_tracker: gr.Progress = _GRADIO_PROGRESS,
    ) -> JobResult:
        """Draw `n` conformations of the uploaded `structure` or of `pdb_id`. A `temperature` of 0 K is the model's."""

        def run_workflow(output_directory: Path, progress: ProgressCallback) -> None:
            protein = read_structure(resolve_structure(structure, pdb_id), chains=(chains or "").strip() or None)
            validate_count("residues", len(protein), MAX_RESIDUE_COUNT, "structure")
            job = SampleJob(
                protein,
                validate_count_field("n", n),
                model=self._get_model(MarsFM, model),
                seed=int(seed or SEED.default),
                temperature_kelvin=temperature or None,
                device=self._device,
                progress=progress,
            )
            job.write(output_directory, overwrite=False)

        return self._run_job(run_workflow, [structure], request, progress_tracker)

    def simulate(
        self,
        structure: str | None,
        steps: float,
        replicas: float,
        extended: bool,
        model: str,
        seed: float,
        request: gr.Request,
        progress_tracker: gr.Progress = _GRADIO_PROGRESS,
    ) -> JobResult:
        """Simulate `replicas` copies of the uploaded `structure` for `steps` steps each."""

        def run_workflow(output_directory: Path, progress: ProgressCallback) -> None:
            job = SimulateJob(
                resolve_structure(structure),
                validate_count_field("steps", steps),
                replicas=validate_count_field("replicas", replicas),
                extended=extended,
                model=self._get_model(CGSchNet, model),
                seed=int(seed or SEED.default),
                device=self._device,
                progress=progress,
            )
            job.write(output_directory, overwrite=False)

        return self._run_job(run_workflow, [structure], request, progress_tracker)

    def states(
        self,
        trajectories: list[str] | None,
        top: str | None,
        features: str,
        states: float,
        lag: str,
        timestep: str,
        request: gr.Request,
        progress_tracker: gr.Progress = _GRADIO_PROGRESS,
    ) -> JobResult:
        """Build a Markov state model of `trajectories`. `lag` and `timestep` are durations such as 10ps, or blank."""

        def run_workflow(output_directory: Path, progress: ProgressCallback) -> None:
            msm(
                validate_trajectories(trajectories, top),
                top=top,
                output=output_directory,
                features=features,
                lag_ns=parse_optional_duration_ns(lag),
                n_states=validate_count_field("n_states", states),
                timestep_ns=parse_optional_duration_ns(timestep),
                device=self._device,
                progress=progress,
            )

        return self._run_job(run_workflow, [*(trajectories or ()), top], request, progress_tracker)

    def forecast(
        self,
        trajectories: list[str] | None,
        top: str | None,
        horizon: str,
        temperature: float | None,
        timestep: str,
        model: str,
        request: gr.Request,
        progress_tracker: gr.Progress = _GRADIO_PROGRESS,
    ) -> JobResult:
        """Forecast `trajectories` by `horizon`, a duration such as 1ns. A `temperature` of 0 K means unknown."""

        def run_workflow(output_directory: Path, progress: ProgressCallback) -> None:
            forecast(
                validate_trajectories(trajectories, top),
                parse_duration_ns(horizon or ""),
                top=top,
                output=output_directory,
                model=self._get_model(MolJEPAWorld, model),
                temperature_kelvin=temperature or None,
                timestep_ns=parse_optional_duration_ns(timestep),
                device=self._device,
                progress=progress,
            )

        return self._run_job(run_workflow, [*(trajectories or ()), top], request, progress_tracker)

    def _get_model[ModelT: KinemolPreTrainedModel](self, model_class: type[ModelT], name: str) -> ModelT:
        model = self._models[model_class].get(name)
        if not isinstance(model, model_class):
            raise InvalidParameterError(
                f"Choose one of the models {', '.join(self._models[model_class])}.", parameter="model"
            )
        return model

    def _run_job(
        self,
        run_workflow: Callable[[Path, ProgressCallback], None],
        uploads: Sequence[str | None],
        request: gr.Request,
        progress_tracker: gr.Progress,
    ) -> JobResult:
        """Call `run_workflow` with a temporary output directory, and publish its results.

        Notes describe a visitor's files. The report shows them, and the server's log must not.
        """
        upload_paths = [path for path in uploads if path]
        upload_directories = [Path(path).parent for path in upload_paths]
        cancel_event = threading.Event()
        self._cancel_events[request.session_hash] = cancel_event

        def report_progress(label: str, completed_count: int, total_count: int) -> None:
            if cancel_event.is_set():
                raise JobCancelledError
            progress_tracker(completed_count / total_count, label)

        try:
            with protect_uploads(upload_paths), capture_notes(), tempfile.TemporaryDirectory() as scratch_directory:
                output_directory = Path(scratch_directory, "results")
                run_workflow(output_directory, report_progress)
                return publish_results(output_directory, upload_directories, self.result_paths)
        except JobCancelledError:
            return JobResult("<p>Cancelled.</p>", [])
        except KinemolError as error:
            message = remove_server_directories(error.format_message(format_field_name), upload_directories)
            raise gr.Error(html.escape(message), duration=None, print_exception=False) from None
        finally:
            del self._cancel_events[request.session_hash]
