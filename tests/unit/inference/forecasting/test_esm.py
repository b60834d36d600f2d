"""ESM-2 embeddings and their cache."""

import pytest
import torch
from transformers import EsmModel

from kinemol.inference.forecasting import esm

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"


@pytest.mark.parametrize(
    "model_name", ["tiny", pytest.param("facebook/esm2_t12_35M_UR50D", marks=[pytest.mark.network, pytest.mark.slow])]
)
def test_embeddings_match_transformers(model_name, tiny_esm_directory):
    if model_name == "tiny":
        model_name = tiny_esm_directory
    try:
        reference_model = EsmModel.from_pretrained(model_name, add_pooling_layer=False).eval()
    except OSError:
        pytest.skip("needs the Hub")
    tokens = torch.tensor([[0, *(4 + "LAGVSERTIDPKQNFYMHWC".index(code) for code in UBIQUITIN), 2]])
    expected = reference_model(tokens, torch.ones_like(tokens)).last_hidden_state[0, 1:-1].detach()
    torch.testing.assert_close(esm.compute_chain_embedding(UBIQUITIN, model_name), expected, atol=1e-4, rtol=0)


def test_cached_embedding_needs_no_model(tiny_esm_directory, monkeypatch):
    expected = esm.compute_chain_embedding(UBIQUITIN, tiny_esm_directory)
    monkeypatch.setattr(esm, "_load_language_model", None)
    assert torch.equal(esm.compute_chain_embedding(UBIQUITIN, tiny_esm_directory), expected)


def test_embedding_is_computed_without_writable_cache(tiny_esm_directory, tmp_path, monkeypatch):
    expected = esm.compute_chain_embedding(UBIQUITIN, tiny_esm_directory)
    (tmp_path / "file").touch()  # unlike permission bits, this also prevents root from creating the directory
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file/cache"))
    assert torch.equal(esm.compute_chain_embedding(UBIQUITIN, tiny_esm_directory), expected)
