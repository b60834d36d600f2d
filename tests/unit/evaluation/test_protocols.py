"""Selecting an evaluation protocol."""

import pytest

from kinemol.evaluation.protocols import FastFolderProtocol, PaperProtocol, UpstreamProtocol, select_protocol
from kinemol.utils.errors import InvalidParameterError


@pytest.mark.parametrize(
    ("name", "is_fast_folder", "expected_type"),
    [("paper", False, PaperProtocol), ("Paper", True, FastFolderProtocol), ("UPSTREAM", False, UpstreamProtocol)],
)
def test_protocol_is_selected_by_name(name, is_fast_folder, expected_type):
    assert type(select_protocol(name, is_fast_folder)) is expected_type


@pytest.mark.parametrize(
    ("name", "is_fast_folder", "parameter"), [("unknown", False, "protocol"), ("upstream", True, "fast_folder")]
)
def test_invalid_protocol_names_parameter(name, is_fast_folder, parameter):
    with pytest.raises(InvalidParameterError) as error:
        select_protocol(name, is_fast_folder)
    assert error.value.parameter == parameter
