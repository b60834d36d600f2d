"""The Space's page: four tabs, each with its form on the left and its report on the right."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from kinemol import demo_data
from kinemol.app.fields import FORM_FIELDS
from kinemol.app.inputs import MAX_FILE_COUNT, MAX_RESIDUE_COUNT, MAX_RESIDUE_FRAMES, MAX_UPLOAD_MB
from kinemol.app.jobs import JobService
from kinemol.app.results import JobResult
from kinemol.app.retention import StatelessBlocks
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.workflows import option_specs as specs
from kinemol.workflows.option_types import IntegerOption

# The input components of a tab by their key in `FORM_FIELDS`, in the order of the handler's parameters.
type Form = dict[str, gr.components.Component]

MAX_QUEUE_SIZE = 20
RESULT_RETENTION_SECONDS = 3600
_UPLOAD_HEIGHT_PIXELS = 130
_REPORT_PLACEHOLDER = (
    '<p style="padding:3rem 1rem;text-align:center;color:#59626b">The protein and its report will appear here.</p>'
)
_EXAMPLE_STRUCTURE = str(demo_data.STRUCTURE)
_EXAMPLE_TRAJECTORY = str(demo_data.TRAJECTORY)
_STRUCTURE_LIMITS = f"Files of up to {MAX_UPLOAD_MB} MB, and up to {MAX_RESIDUE_COUNT:,} residues"
_TRAJECTORY_LIMITS = (
    f"{_STRUCTURE_LIMITS}; {MAX_FILE_COUNT} trajectories, with frames × residues up to {MAX_RESIDUE_FRAMES:,}"
)
_FEATURE_CHOICES = [
    ("Topology (masked Flood complex)", "mflood"),
    ("Cα distances", "tica"),
    ("The best, by cross-validation", "auto"),
]


def _add_field(form: Form, keyword: str, component_class: type[gr.components.Component], **properties: Any) -> None:
    properties.setdefault("label", FORM_FIELDS[keyword].format_label())
    form[keyword] = component_class(**properties)


def _add_integer_field(form: Form, option: IntegerOption) -> None:
    maximum = FORM_FIELDS[option.keyword].maximum
    limit_text = None if maximum is None else f"Up to {maximum:,}"
    _add_field(form, option.keyword, gr.Number, value=option.default, precision=0, info=limit_text)


def _add_model_field(form: Form, model_names: list[str]) -> None:
    _add_field(form, "model", gr.Dropdown, choices=model_names, value=model_names[0])


def _add_trajectory_fields(form: Form) -> None:
    _add_field(form, "trajectories", gr.File, file_count="multiple", height=_UPLOAD_HEIGHT_PIXELS)
    _add_field(form, "top", gr.File, height=_UPLOAD_HEIGHT_PIXELS)


def _add_timestep_field(form: Form) -> None:
    _add_field(form, "timestep_ns", gr.Textbox, value="", placeholder="From the files; or 10ps, say")


def _build_sample_form(service: JobService) -> Form:
    form: Form = {}
    _add_field(form, "structure", gr.File, height=_UPLOAD_HEIGHT_PIXELS)
    _add_field(form, "pdb_id", gr.Textbox, value="", placeholder="1UBQ")
    _add_integer_field(form, specs.CONFORMATION_COUNT)
    with gr.Accordion("More settings", open=False):
        _add_field(form, "chains", gr.Textbox, value="", placeholder="All; or A,B")
        _add_field(form, "temperature_kelvin", gr.Number, value=0, info="0 is the model's own")
        _add_model_field(form, service.list_model_names(MarsFM))
        _add_integer_field(form, specs.SEED)
    return form


def _build_states_form(service: JobService) -> Form:
    form: Form = {}
    _add_trajectory_fields(form)
    _add_field(form, "features", gr.Dropdown, choices=_FEATURE_CHOICES, value="mflood")
    _add_integer_field(form, specs.STATE_COUNT)
    with gr.Accordion("More settings", open=False):
        _add_field(form, "lag_ns", gr.Textbox, value="", placeholder="From the data; or 1ns, say")
        _add_timestep_field(form)
    return form


def _build_simulate_form(service: JobService) -> Form:
    form: Form = {}
    _add_field(form, "structure", gr.File, height=_UPLOAD_HEIGHT_PIXELS)
    _add_integer_field(form, specs.STEP_COUNT)
    _add_integer_field(form, specs.REPLICA_COUNT)
    _add_field(form, "extended", gr.Checkbox, value=specs.EXTENDED.default)
    with gr.Accordion("More settings", open=False):
        _add_model_field(form, service.list_model_names(CGSchNet))
        _add_integer_field(form, specs.SEED)
    return form


def _build_forecast_form(service: JobService) -> Form:
    form: Form = {}
    _add_trajectory_fields(form)
    _add_field(form, "horizon_ns", gr.Textbox, value="1ns")
    temperature_label = FORM_FIELDS["temperature_kelvin"].format_label("of the simulation")
    _add_field(form, "temperature_kelvin", gr.Number, value=0, label=temperature_label, info="0 if it is not known")
    with gr.Accordion("More settings", open=False):
        _add_timestep_field(form)
        _add_model_field(form, service.list_model_names(MolJEPAWorld))
    return form


def _add_tab(
    service: JobService,
    title: str,
    description: str,
    build_form: Callable[[JobService], Form],
    handler: Callable[..., JobResult],
    example: dict[str, Any],
) -> None:
    """Add a tab that calls `handler`. `example` has the values that differ from the form's defaults, by keyword."""
    with gr.Tab(title):
        gr.Markdown(description)
        with gr.Row():
            with gr.Column(scale=1, min_width=360):
                form = build_form(service)
                with gr.Row():
                    run_button = gr.Button("Run", variant="primary", min_width=80)
                    cancel_button = gr.Button("Cancel", min_width=80)
                example_button = gr.Button("Try it on chignolin")
                downloads = gr.File(label="Downloads", file_count="multiple", interactive=False)
            with gr.Column(scale=3):
                report = gr.HTML(_REPORT_PLACEHOLDER, min_height=200)
    inputs = list(form.values())
    example_values = [example.get(keyword, component.value) for keyword, component in form.items()]
    event_options: dict[str, Any] = {
        "fn": handler,
        "inputs": inputs,
        "outputs": [report, downloads],
        "concurrency_id": "jobs",
        "show_progress_on": report,
    }
    run_event = run_button.click(**event_options, api_name=handler.__name__)
    fill_event = example_button.click(lambda: example_values, None, inputs, api_visibility="private")
    example_event = fill_event.then(**event_options, api_visibility="private")
    cancel_button.click(service.cancel, cancels=[run_event, example_event], queue=False, api_visibility="private")


def build_interface(extra_models: Sequence[str] = (), device: str | None = None) -> gr.Blocks:
    """Return the page, whose queue runs one job at a time because each job uses every core.

    Args:
        extra_models: The names, paths or Hub ids of models to offer in addition to the bundled ones.
        device: The device of every job. The default is each job's own.
    """
    service = JobService(extra_models, device)
    trajectory_example = {"trajectories": [_EXAMPLE_TRAJECTORY], "top": _EXAMPLE_STRUCTURE}
    cleanup_interval_seconds = RESULT_RETENTION_SECONDS // 4
    with StatelessBlocks(
        title="kinemol", analytics_enabled=False, delete_cache=(cleanup_interval_seconds, RESULT_RETENTION_SECONDS)
    ) as page:
        gr.Markdown("# kinemol\nProtein motion in seconds. Your files are deleted about an hour after their last use.")
        _add_tab(
            service,
            "Sample",
            f"See how a folded protein moves around its structure. {_STRUCTURE_LIMITS}.",
            _build_sample_form,
            service.sample,
            example={"structure": _EXAMPLE_STRUCTURE, "model": str(specs.DEFAULT_MARSFM_CHECKPOINT)},
        )
        _add_tab(
            service,
            "Topology and states",
            f"Find the slow states of your own simulation. {_TRAJECTORY_LIMITS}.",
            _build_states_form,
            service.states,
            example=trajectory_example,
        )
        _add_tab(
            service,
            "Simulate",
            "Watch a Cα chain fold and unfold. A force field knows only the protein that it was trained on, which "
            "for the bundled one is chignolin (YYDPETGTWY).",
            _build_simulate_form,
            service.simulate,
            example={
                "structure": _EXAMPLE_STRUCTURE,
                "extended": True,
                "model": str(specs.DEFAULT_CGSCHNET_CHECKPOINT),
            },
        )
        _add_tab(
            service,
            "Forecast",
            f"Forecast your simulation beyond its end. A new protein takes about a minute. {_TRAJECTORY_LIMITS}.",
            _build_forecast_form,
            service.forecast,
            example={**trajectory_example, "horizon_ns": "200ps", "temperature_kelvin": demo_data.TEMPERATURE_KELVIN},
        )
    page.temp_file_sets.append(service.result_paths)
    return page.queue(max_size=MAX_QUEUE_SIZE, default_concurrency_limit=1, api_open=False)


def demo(
    *,
    host: str | None = specs.HOST.default,
    port: int | None = None,
    models: Sequence[str] = (),
    device: str | None = None,
    block: bool = True,
) -> gr.Blocks:
    """Serve the Space.

    Args:
        host: The address to listen on. None uses Gradio's setting, `GRADIO_SERVER_NAME`.
        port: The port to listen on. The default is the first free one from 7860.
        models: The names, paths or Hub ids of models to offer in addition to the bundled ones.
        device: The device of every job. The default is each job's own.
        block: Whether to wait until the server stops.

    Returns:
        The running page, whose `close` method stops the server.
    """
    page = build_interface(models, device)
    page.launch(
        server_name=host,
        server_port=port,
        prevent_thread_lock=not block,
        max_file_size=f"{MAX_UPLOAD_MB}mb",
        theme=gr.themes.Default(primary_hue="sky", font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        footer_links=["api"],
        allowed_paths=[_EXAMPLE_STRUCTURE, _EXAMPLE_TRAJECTORY],
        enable_monitoring=False,
        ssr_mode=False,
        share=False,
    )
    return page
