"""The migration of `trained_heads` from format 1."""

import json

from kinemol import MolJEPAConfig
from kinemol.utils.filesystem import BUNDLED_CHECKPOINTS_DIRECTORY

FORMAT_1_CHECKPOINT = BUNDLED_CHECKPOINTS_DIRECTORY / "moljepa-world-small"
EXPECTED_HEADS = [
    "distogram",
    "descriptors",
    "forces",
    "electrostatics",
    "displacement_20",
    "displacement_40",
    "displacement_80",
    "displacement_120",
    "prst",
]


def test_format_1_descriptions_become_identifiers():
    assert "the distogram" in json.loads((FORMAT_1_CHECKPOINT / "config.json").read_text())["trained_heads"]
    assert MolJEPAConfig.from_pretrained(FORMAT_1_CHECKPOINT).trained_heads == EXPECTED_HEADS


def test_migration_adds_no_head():
    assert MolJEPAConfig(format_version=1, trained_heads=["the distogram"]).trained_heads == ["distogram"]


def test_migrated_config_is_saved_as_format_2(tmp_path):
    MolJEPAConfig.from_pretrained(FORMAT_1_CHECKPOINT).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 2
    assert MolJEPAConfig.from_pretrained(tmp_path).trained_heads == EXPECTED_HEADS
