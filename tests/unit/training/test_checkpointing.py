"""The checkpoint store."""

import pytest

from kinemol.training.checkpointing import CheckpointStore
from kinemol.utils.errors import OutputConflictError


@pytest.fixture
def store(tmp_path):
    store = CheckpointStore(tmp_path, "first run")
    store.save_state("stage", {"losses": [1.0]})
    return store


def test_saved_state_is_loaded(store):
    assert store.load_state("stage")["losses"] == [1.0]


def test_stage_without_checkpoint_has_no_state(store):
    assert store.load_state("later-stage") is None


def test_other_fingerprint_raises(store):
    with pytest.raises(OutputConflictError, match="other data or settings"):
        CheckpointStore(store.directory, "second run").load_state("stage")


def test_overwrite_ignores_other_fingerprint(store):
    assert CheckpointStore(store.directory, "second run", overwrite=True).load_state("stage") is None


def test_read_only_store_keeps_checkpoint(store):
    CheckpointStore(store.directory, "first run", is_read_only=True).save_state("stage", {"losses": [2.0]})
    assert store.load_state("stage")["losses"] == [1.0]
