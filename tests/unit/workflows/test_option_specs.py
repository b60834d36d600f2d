"""The option declarations agree with the Python signatures, and with the constants of the lower layers."""

import inspect

import pytest

import kinemol
from kinemol.io.trajectory_reader import MAX_FRAME_COUNT
from kinemol.modeling.moljepa.model import DEFAULT_MOLJEPA_CHECKPOINT
from kinemol.workflows import option_specs as specs
from kinemol.workflows.batch.job_specs import JOB_SPECS

OPTIONS_BY_JOB = {
    **{job: job_spec.options for job, job_spec in JOB_SPECS.items()},
    "msm": (specs.MSM_FEATURES, specs.STATE_COUNT, specs.BURN_IN, specs.START_COUNT, specs.LAG, specs.SEED),
    "evaluate": (specs.PROTOCOL, specs.FAST_FOLDER),
    "train": (specs.CHECKPOINT_INTERVAL, specs.SEED),
}


@pytest.mark.parametrize("job", OPTIONS_BY_JOB)
def test_python_defaults_equal_declared_defaults(job):
    parameters = inspect.signature(getattr(kinemol, job)).parameters
    expected = {option.keyword: option.default for option in OPTIONS_BY_JOB[job] if option is not specs.HORIZON}
    assert {keyword: parameters[keyword].default for keyword in expected} == expected


def test_declarations_equal_constants_of_lower_layers():
    assert specs.CONFORMATION_COUNT.maximum == MAX_FRAME_COUNT
    assert specs.DEFAULT_FORECAST_CHECKPOINT == DEFAULT_MOLJEPA_CHECKPOINT
