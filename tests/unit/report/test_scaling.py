"""A report's memory and size are linear in the residue count, and its values equal the all-pairs definitions."""

import tracemalloc
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import expit

import kinemol
from kinemol import demo_data
from kinemol.evaluation.ensemble_summary import EnsembleSummary
from kinemol.metrics import stereochemistry
from kinemol.metrics.observables import compute_native_contact_fraction
from kinemol.report import plots
from kinemol.report.pages import render_ensemble_page


def build_summary(residue_count, frame_count=12):
    """Copies of chignolin on a cubic lattice, with Gaussian noise on every atom."""
    monomer = kinemol.read_structure(demo_data.STRUCTURE)
    copy_count = residue_count // 10
    shifts = 16.0 * np.array(list(islice(product(range(10), repeat=3), copy_count)), np.float32)
    structure = replace(
        monomer.select_residues(np.tile(np.arange(10), copy_count)),
        xyz_angstrom=np.concatenate([monomer.to_atom14(monomer.atoms_angstrom + shift) for shift in shifts]),
    )
    noise = np.random.default_rng(0).standard_normal((frame_count, *structure.xyz_angstrom.shape), np.float32)
    return EnsembleSummary.from_frames(structure, structure.xyz_angstrom + noise)


def measure_report(residue_count):
    """Return the peak bytes that rendering the ensemble report allocates, and the report's length."""
    summary = build_summary(residue_count)
    run = {
        "settings": {"n": 12, "temperature_kelvin": 300, "raw": False},
        "model": {"name": "", "scope": ""},
        "ligands": [],
        "marked": {},
        "equilibrium": True,
        "representatives": [],
        "notes": [],
        "seed": 0,
        "kinemol_version": "",
    }
    tracemalloc.start()
    try:
        report = render_ensemble_page(summary, run)
        return tracemalloc.get_traced_memory()[1], len(report)
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_report_memory_and_size_are_linear_in_residue_count():
    warm_up_summary = build_summary(10)
    # Compile the kernel before tracing allocations.
    stereochemistry.compute_geometry_metrics(warm_up_summary.structure, warm_up_summary.viewer_frames[:1])
    measure_report(10)
    small_peak_bytes, small_size = measure_report(2000)
    large_peak_bytes, large_size = measure_report(8000)
    assert large_peak_bytes < 4.4 * small_peak_bytes
    assert large_size < 4.4 * small_size
    assert large_peak_bytes < 8000**2 * 4  # one float32 matrix over all residue pairs


@pytest.mark.parametrize("residue_count", [10, 400])
def test_native_contact_fraction_equals_the_all_pairs_definition(residue_count):
    frames = build_summary(residue_count).calpha_xyz
    native_distances = cdist(frames[0], frames[0])
    is_contact = np.triu(native_distances < 10, 4)
    expected = [expit(5 * (1.2 * native_distances - cdist(xyz, xyz)))[is_contact].mean() for xyz in frames]
    np.testing.assert_allclose(compute_native_contact_fraction(frames, frames[0]), expected, rtol=1e-5)


@pytest.mark.parametrize(("residue_count", "stride"), [(10, 1), (300, 1), (700, 3)])
def test_residue_maps_show_the_full_matrices_at_a_stride(residue_count, stride):
    summary = build_summary(residue_count)
    contact_image, correlation_image = (axes.images[0] for axes in plots.residue_maps(summary).axes)
    contacts = np.mean([cdist(xyz, xyz) < 8 for xyz in summary.calpha_xyz], axis=0)
    displacements = (summary.calpha_xyz - summary.calpha_xyz.mean(axis=0)).swapaxes(0, 1).reshape(residue_count, -1)
    np.testing.assert_allclose(contact_image.get_array(), contacts[::stride, ::stride])
    np.testing.assert_allclose(correlation_image.get_array(), np.corrcoef(displacements)[::stride, ::stride], atol=1e-4)
    assert contact_image.get_extent() == [-0.5, residue_count - 0.5] * 2


@pytest.mark.parametrize("atom_count", [500, 30_000])
@pytest.mark.parametrize("box_angstrom", [(80, 80, 80), (1, 400, 400), (900, 300, 1)])
def test_close_pair_count_equals_that_of_a_kd_tree(atom_count, box_angstrom):
    xyz = (np.random.default_rng(0).random((atom_count, 3)) - 0.3) * box_angstrom
    assert stereochemistry._count_close_pairs(xyz.T.copy(), 3.0) == len(KDTree(xyz).query_pairs(3.0)) > 0
