"""The jobs that a batch can run, and the options that each takes. `kinemol --help` imports this module."""

from dataclasses import dataclass
from typing import Any

from kinemol.utils.errors import KinemolError
from kinemol.workflows import option_specs as specs
from kinemol.workflows.option_types import OptionSpec, get_option_name

_BATCH_WIDE_KEYWORDS = ("model", "device", "output")  # flags that have no manifest column


@dataclass(frozen=True)
class JobSpec:
    """What a batch needs to know about one job.

    Attributes:
        model_class_name: The attribute of `kinemol` that loads the job's model.
        default_model: The bundled checkpoint that the job uses by default, or None if it needs no model.
        options: The options that a keyword, a flag or a manifest column may set.
        takes_structures: Whether an item is one structure. Otherwise it is the trajectories of one protein.
    """

    model_class_name: str
    default_model: str | None
    options: tuple[OptionSpec[Any], ...]
    takes_structures: bool

    @property
    def keywords(self) -> set[str]:
        """The Python keywords of `options`."""
        return {option.keyword for option in self.options}

    def format_failure_reason(self, error: Exception) -> str:
        """Return the reason that summary.csv gives for `error`, in terms of flags and manifest columns."""
        if isinstance(error, OSError):
            return str(error)
        if not isinstance(error, KinemolError):
            return f"{type(error).__name__}: {error}"
        reason = error.format_message(self._format_option_name)
        if not error.remedy and error.parameter in self.keywords:
            reason += f" Check {self._format_option_name(error.parameter)}."
        return reason

    def _format_option_name(self, keyword: str) -> str | None:
        name = get_option_name(keyword)
        if keyword in self.keywords:
            return f"--{name} (or the manifest column {name})"
        return f"--{name}" if keyword in _BATCH_WIDE_KEYWORDS else None


JOB_SPECS = {
    "sample": JobSpec(
        model_class_name="MarsFM",
        default_model=specs.DEFAULT_MARSFM_CHECKPOINT,
        options=(
            specs.CONFORMATION_COUNT,
            specs.CHAINS,
            specs.ASSEMBLY,
            specs.APO,
            specs.RAW,
            specs.MODEL_TEMPERATURE,
            specs.SEED,
        ),
        takes_structures=True,
    ),
    "simulate": JobSpec(
        model_class_name="CGSchNet",
        default_model=specs.DEFAULT_CGSCHNET_CHECKPOINT,
        options=(
            specs.STEP_COUNT,
            specs.REPLICA_COUNT,
            specs.STRIDE,
            specs.EXTENDED,
            specs.CHAINS,
            specs.MODEL_TEMPERATURE,
            specs.SEED,
        ),
        takes_structures=True,
    ),
    "featurize": JobSpec(
        model_class_name="VAMPNet",
        default_model=None,
        options=(specs.TOPOLOGY, specs.COMPLEX, specs.TIMESTEP, specs.DATA_TEMPERATURE, specs.SEED),
        takes_structures=False,
    ),
    "forecast": JobSpec(
        model_class_name="MolJEPAWorld",
        default_model=specs.DEFAULT_FORECAST_CHECKPOINT,
        options=(specs.TOPOLOGY, specs.HORIZON, specs.TIMESTEP, specs.DATA_TEMPERATURE, specs.SEED),
        takes_structures=False,
    ),
}
