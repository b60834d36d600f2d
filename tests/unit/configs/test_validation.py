"""The types, ranges and documentation of config and recipe fields."""

import dataclasses
import inspect

import pytest

from kinemol import CGSchNetConfig, KinemolError, MarsFMConfig, MolJEPAConfig, VAMPNetConfig
from kinemol.configs import recipe

CONFIG_CLASSES = [CGSchNetConfig, MarsFMConfig, MolJEPAConfig, VAMPNetConfig]
SETTINGS_CLASSES = [
    recipe.OptimiserSettings,
    recipe.DataSettings,
    recipe.VampnetData,
    recipe.CGSchNetData,
    recipe.MolJEPAData,
]


def write_recipe(directory, text):
    path = directory / "recipe.toml"
    path.write_text(f'extends = "laptop"\n{text}\n')
    return path


@pytest.mark.parametrize(
    ("config_class", "name", "value"),
    [
        (MarsFMConfig, "solver", "leapfrog"),
        (MarsFMConfig, "embed_dim", 30),
        (MarsFMConfig, "mha_heads", 0),
        (MarsFMConfig, "first_generation", 1.5),
        (MarsFMConfig, "solver_steps", 2.5),
        (MarsFMConfig, "bfloat16", "false"),
        (MarsFMConfig, "source", "elastic"),
        (CGSchNetConfig, "step_fs", -5.5),
        (CGSchNetConfig, "cutoff_angstrom", float("nan")),
        (CGSchNetConfig, "sequences", "YYDPETGTWY"),
        (MolJEPAConfig, "prst", "round3"),
        (MolJEPAConfig, "head_width", 7),
        (VAMPNetConfig, "hidden_dims", 16),
    ],
)
def test_invalid_config_field_is_reported_with_its_value(config_class, name, value):
    with pytest.raises(KinemolError, match=rf"{name}\b.*{value}"):
        config_class(**{name: value})


def test_stored_config_may_have_equal_values_of_another_type(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "marsfm", "max_residues": 1e4, "bfloat16": 0}')
    config = MarsFMConfig.from_pretrained(tmp_path)
    assert config.max_residues == 10_000
    assert not config.bfloat16


@pytest.mark.parametrize("config_class", CONFIG_CLASSES)
def test_later_format_version_is_rejected(config_class):
    with pytest.raises(KinemolError, match="Upgrade kinemol"):
        config_class(format_version=99)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[optimiser]\nsteps = 0", "steps.*got 0"),
        ("[optimiser]\nsteps = 1.5", "steps.*1.5"),
        ("[optimiser]\nlearning_rate = nan", "learning_rate.*nan"),
        ('[optimiser]\nbfloat16 = "yes"', "bfloat16.*yes"),
        ('[data]\ntarget = "grid"', "target.*histogram, kde, msm.*grid"),
        ('[model]\nwidth = "wide"', "width.*wide"),
        ("[data]\nbin = 3", "'bin'"),
        ("[optimizer]\nsteps = 3", "unknown settings: optimizer"),
    ],
)
def test_invalid_recipe_field_is_reported(tmp_path, text, message):
    with pytest.raises(KinemolError, match=rf"recipe\.toml.*{message}") as error_info:
        recipe.read_cgschnet_recipe(write_recipe(tmp_path, text))
    assert error_info.value.parameter == "recipe"


def test_integer_in_float_field_is_not_converted(tmp_path):
    """The `repr` of a recipe identifies a stopped run."""
    parsed = recipe.read_cgschnet_recipe(write_recipe(tmp_path, "[data]\nlag_ns = 2\n[model]\nstep_fs = 5"))
    assert "lag_ns=2," in repr(parsed)
    assert "'step_fs': 5}" in repr(parsed)


@pytest.mark.parametrize("declaring_class", CONFIG_CLASSES + SETTINGS_CLASSES)
def test_every_field_is_documented(declaring_class):
    names = {field.name for field in dataclasses.fields(declaring_class)}
    names &= inspect.get_annotations(declaring_class).keys()
    assert names
    assert [name for name in names if f"    {name}: " not in declaring_class.__doc__] == []
