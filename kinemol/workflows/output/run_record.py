"""Reading and writing run.json."""

import json
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from kinemol import __version__
from kinemol.utils.errors import KinemolError
from kinemol.utils.serialization import write_json
from kinemol.workflows.output.run_files import RUN_FILE_NAME
from kinemol.workflows.output.run_schema import (
    BatchRunFields,
    RunFields,
    RunHeader,
    SampleRunFields,
    SimulateRunFields,
    TrainRunFields,
)

RUN_FORMAT_VERSION = 1


def read_run_record(directory: Path) -> dict[str, Any]:
    """Return the content of the run.json in `directory`, or an empty dictionary if there is no such file.

    Raises:
        KinemolError: If the file does not hold a JSON object.
    """
    path = directory / RUN_FILE_NAME
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise KinemolError(f"{path} is damaged, or was not written by kinemol.") from error


@overload
def write_run_record(directory: Path, command: Literal["sample"], **fields: Unpack[SampleRunFields]) -> Any: ...
@overload
def write_run_record(directory: Path, command: Literal["simulate"], **fields: Unpack[SimulateRunFields]) -> Any: ...
@overload
def write_run_record(directory: Path, command: Literal["train"], **fields: Unpack[TrainRunFields]) -> Any: ...
@overload
def write_run_record(directory: Path, command: Literal["batch"], **fields: Unpack[BatchRunFields]) -> Any: ...
@overload
def write_run_record(
    directory: Path, command: Literal["msm", "forecast", "evaluate"], **fields: Unpack[RunFields]
) -> Any: ...
def write_run_record(directory: Path, command: str, **fields: Any) -> Any:
    """Write run.json in `directory`.

    Args:
        directory: The staging directory of the job.
        command: The name of the command.
        fields: The command's keys from `run_schema`, which are stored in the given order after the header.

    Returns:
        The record: a dictionary of the command's `*Record` type in `run_schema`, such as `SampleRunRecord`.
    """
    header = RunHeader(format_version=RUN_FORMAT_VERSION, kinemol_version=__version__, command=command)
    record = {**header, **fields}
    write_json(directory / RUN_FILE_NAME, record)
    return record
