"""Which jobs choose a GPU by default."""

import pytest
import torch

import kinemol
from kinemol import demo_data
from kinemol.utils.device import resolve_device
from kinemol.workflows.output.run_record import read_run_record


@pytest.fixture(autouse=True)
def report_cuda_available(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_cuda_is_preferred_in_general():
    assert resolve_device().type == "cuda"


@pytest.mark.parametrize("job_name", ["sample", "simulate"])
def test_jobs_with_triton_kernels_default_to_cpu(job_name, tmp_path):
    getattr(kinemol, job_name)(demo_data.STRUCTURE, 5, output=tmp_path)
    assert read_run_record(tmp_path)["settings"]["device"] == "cpu"
