"""Stereochemistry scores, torsion divergences and representatives, on cases with known answers."""

import numpy as np
import pytest
from support.structures import format_pdb_chain, write_pdb_text

import kinemol
from benchmarks.torsions import compute_torsion_jsd
from kinemol.metrics.representatives import select_representative_frames
from kinemol.metrics.stereochemistry import compute_backbone_rmsz, count_clashes
from kinemol.protein.geometry import normalize_vectors, radians_to_sin_cos


@pytest.fixture
def helix(tmp_path):
    return kinemol.read_structure(write_pdb_text(tmp_path, format_pdb_chain("A" * 12)))


def test_rmsz_measures_uniform_stretch(helix):
    xyz = np.stack([helix.atoms_angstrom] * 2)
    assert max(compute_backbone_rmsz(helix, xyz)) < 0.05
    z_scores = 0.02 * np.repeat([1.458 / 0.019, 1.525 / 0.021, 1.231 / 0.020, 1.329 / 0.014], [12, 12, 12, 11])
    assert compute_backbone_rmsz(helix, 1.02 * xyz) == pytest.approx((np.sqrt(np.mean(z_scores**2)), 0), abs=0.05)


def test_clash_count_detects_displaced_atom(helix):
    xyz = np.stack([helix.atoms_angstrom] * 2)
    xyz[1, 4] = xyz[1, -1] + 1.5 * normalize_vectors(xyz[1, -1] - xyz[1, -4])
    assert count_clashes(helix, xyz).tolist() == [0, 1]


def build_torsions(*degrees):
    return radians_to_sin_cos(np.radians(degrees)[:, None, None] * np.ones((1, 7)))


def test_torsion_jsd_of_known_histograms():
    mask = np.ones((1, 7), dtype=bool)
    disjoint_jsd = compute_torsion_jsd(build_torsions(10), build_torsions(100), mask, [1, 2])
    half_shared_jsd = compute_torsion_jsd(build_torsions(10, 100), build_torsions(100, -170), mask, [3])
    assert disjoint_jsd == pytest.approx(np.log(2))
    assert half_shared_jsd == pytest.approx(np.log(2) / 2)


def test_each_cluster_has_one_representative():
    labels = np.repeat([0, 1, 2], [10, 30, 20])
    xyz = 10.0 * labels[:, None, None] + np.random.default_rng(0).normal(size=(60, 5, 3))
    frame_indices, fractions = select_representative_frames(xyz, 3)
    assert labels[frame_indices].tolist() == [1, 2, 0]
    assert fractions == pytest.approx([3 / 6, 2 / 6, 1 / 6])
