"""Weight checksums, and what saving does to an existing README.md."""

import hashlib
import json
import shutil

import pytest
import torch
from transformers import AutoModel

from kinemol import CGSchNet, KinemolError, MarsFM
from kinemol.utils.filesystem import BUNDLED_CHECKPOINTS_DIRECTORY

GENERATED_CARD = "---\nlibrary_name: kinemol\n---\n# Trained on protein G\n"
USER_TEXT = "\nLicence: MIT, by our lab.\n"


@pytest.fixture
def force_field():
    model = CGSchNet.from_pretrained("cgschnet-chignolin")
    model.card = GENERATED_CARD
    return model


@pytest.fixture
def sampler():
    return MarsFM.from_pretrained("marsfm-native")


def zero_second_half(path):
    data = path.read_bytes()
    path.unlink()  # a loaded model may have the file mapped
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def append_user_text(directory):
    text = (directory / "README.md").read_text() + USER_TEXT
    (directory / "README.md").write_text(text)
    return text


def read_markdown_files(directory):
    return {path.name: path.read_text() for path in directory.glob("*.md")}


@pytest.mark.parametrize("save_options", [{}, {"max_shard_size": "200KB"}, {"variant": "ema"}])
def test_damaged_weights_are_rejected(sampler, tmp_path, save_options):
    sampler.save_pretrained(tmp_path, **save_options)
    MarsFM.from_pretrained(tmp_path, variant=save_options.get("variant"))
    zero_second_half(max(tmp_path.glob("*.safetensors"), key=lambda path: path.stat().st_size))
    for model_class in (MarsFM, AutoModel):
        with pytest.raises(KinemolError, match=r"safetensors is damaged.*SHA-256"):
            model_class.from_pretrained(tmp_path, variant=save_options.get("variant"))


@pytest.mark.parametrize("text", ["", "[]", '{"weights": {}}', '{"weights": ["model.safetensors"]}'])
def test_damaged_checksums_are_rejected_and_saving_repairs_them(force_field, tmp_path, text):
    force_field.save_pretrained(tmp_path)
    (tmp_path / "checksums.json").write_text(text)
    with pytest.raises(KinemolError, match=r"checksums\.json is damaged"):
        CGSchNet.from_pretrained(tmp_path)
    force_field.save_pretrained(tmp_path)
    CGSchNet.from_pretrained(tmp_path)


def test_checkpoint_without_checksums_loads(sampler, tmp_path):
    shutil.copytree(
        BUNDLED_CHECKPOINTS_DIRECTORY / "marsfm-native",
        tmp_path / "model",
        ignore=shutil.ignore_patterns("checksums.json"),
    )
    torch.testing.assert_close(MarsFM.from_pretrained(tmp_path / "model").state_dict(), sampler.state_dict())


@pytest.mark.parametrize(
    "path", sorted(BUNDLED_CHECKPOINTS_DIRECTORY.rglob("*.safetensors")), ids=lambda path: path.parent.name
)
def test_bundled_weights_have_checksums(path):
    checksums = json.loads(path.with_name("checksums.json").read_text())
    assert checksums["weights"] == {path.name: hashlib.sha256(path.read_bytes()).hexdigest()}


@pytest.mark.parametrize("has_card", [True, False])
def test_unedited_card_of_another_model_is_replaced(force_field, sampler, tmp_path, has_card):
    force_field.save_pretrained(tmp_path)
    CGSchNet.from_pretrained(tmp_path).save_pretrained(tmp_path)
    sampler.card = sampler.card if has_card else None
    sampler.save_pretrained(tmp_path)
    assert read_markdown_files(tmp_path) == ({"README.md": sampler.card} if has_card else {})


@pytest.mark.parametrize("history", ["edited", "saved again", "copied", "without checksums"])
def test_edited_card_of_another_model_is_backed_up(force_field, sampler, tmp_path, history):
    directory = tmp_path / "model"
    force_field.save_pretrained(directory)
    edited_card = append_user_text(directory)
    if history == "saved again":
        CGSchNet.from_pretrained(directory).save_pretrained(directory)
    elif history == "copied":
        CGSchNet.from_pretrained(directory).save_pretrained(tmp_path / "copy")
        directory = tmp_path / "copy"
    elif history == "without checksums":
        (directory / "checksums.json").unlink()
    (directory / "README.backup-1.md").write_text("older")
    with pytest.warns(UserWarning, match="README.backup-2.md"):
        sampler.save_pretrained(directory)
    expected = {"README.md": sampler.card, "README.backup-1.md": "older", "README.backup-2.md": edited_card}
    assert read_markdown_files(directory) == expected


def test_edited_card_stays_with_its_model_through_further_training(force_field, tmp_path):
    force_field.save_pretrained(tmp_path)
    edited_card = append_user_text(tmp_path)
    for _ in range(2):
        next(force_field.parameters()).data += 1
        force_field.save_pretrained(tmp_path)
        assert read_markdown_files(tmp_path) == {"README.md": edited_card}
        assert CGSchNet.from_pretrained(tmp_path).card == edited_card


@pytest.mark.parametrize("text", [USER_TEXT, GENERATED_CARD + USER_TEXT])
def test_readme_that_the_user_wrote_is_kept(force_field, sampler, tmp_path, text):
    (tmp_path / "README.md").write_text(text)
    for model in (force_field, sampler, force_field):
        model.save_pretrained(tmp_path)
        assert read_markdown_files(tmp_path) == {"README.md": text}
