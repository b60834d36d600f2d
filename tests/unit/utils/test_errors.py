"""Formatting an error with the parameter names of each interface."""

import pickle

import pytest

import kinemol
from kinemol import demo_data
from kinemol.app.fields import format_field_name
from kinemol.cli.options import format_flag
from kinemol.utils.errors import InvalidParameterError, MissingParameterError


def test_missing_topology_names_keyword_flag_and_field():
    with pytest.raises(MissingParameterError) as raised:
        kinemol.featurize(demo_data.TRAJECTORY)
    assert raised.value.parameter == "top"
    assert str(raised.value).endswith("Give its topology with `top`.")
    assert raised.value.format_message(format_flag).endswith("Give its topology with --top.")
    assert raised.value.format_message(format_field_name).endswith("Give its topology with “Their topology”.")


def test_remedy_is_omitted_if_interface_lacks_parameter():
    error = InvalidParameterError("Too many frames.", "Give a longer $stride.", parameter="stride")
    assert error.format_message(format_field_name) == "Too many frames."


def test_cause_is_never_a_template():
    assert str(kinemol.KinemolError("$top.pdb is empty.", "Check $top.")) == "$top.pdb is empty. Check `top`."


def test_error_survives_pickling():
    error = InvalidParameterError("The lag is too long.", "Lower $lag_ns.", parameter="lag_ns")
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is InvalidParameterError
    assert str(restored) == str(error)
    assert restored.parameter == "lag_ns"
    assert restored.format_message(format_flag) == "The lag is too long. Lower --lag."
