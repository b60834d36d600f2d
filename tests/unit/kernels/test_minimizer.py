"""The restraint minimiser against mdtraj and brute force."""

import mdtraj
import numba
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from kinemol.kernels.minimizer import MinimizerSettings, _list_contacts, build_restraints, minimize_restraints
from kinemol.protein.geometry import radians_to_sin_cos

SETTINGS = MinimizerSettings(200, 0, 0.8, 0.0, 1.0, 1.0, 1.0, 0.0)


def build_test_restraints(point_count, **terms):
    no_terms = {
        "distance_indices": np.zeros((0, 2), int),
        "distance_parameters": np.zeros((0, 4)),
        "dihedral_indices": np.zeros((0, 4), int),
        "dihedral_parameters": np.zeros((0, 2)),
        "spheres": np.zeros((point_count, 5)),
        "exclusions": sparse.csr_array((point_count, point_count)),
    }
    return build_restraints(
        **no_terms | terms,
        tether_stiffness=np.zeros(point_count),
        is_movable=np.ones(point_count),
        repulsion_stiffness=0.1,
    )


@pytest.mark.parametrize("target_degrees", [-150, 20, 100])
def test_minimizer_reaches_target_dihedral_and_distances(target_degrees):
    pairs = np.array([[0, 1], [1, 2], [2, 3], [0, 2], [1, 3]])
    lengths = [1.5, 1.5, 1.5, 2.5, 2.5]
    restraints = build_test_restraints(
        4,
        distance_indices=pairs,
        distance_parameters=np.array([[length, length, 1, 0.01] for length in lengths]),
        dihedral_indices=np.arange(4)[None],
        dihedral_parameters=np.array([[0.2, 0.99]]),
    )
    initial_xyz = np.array([[[1.0, 0, 0], [0, 0, 0], [0, 0, 2], [0, -1, 3]]])
    problem = initial_xyz, initial_xyz, radians_to_sin_cos(np.radians([[target_degrees]])), None, restraints
    xyz, violations = minimize_restraints(*problem, SETTINGS)
    dihedral_degrees = np.degrees(mdtraj.compute_dihedrals(mdtraj.Trajectory(xyz, None), [range(4)]))
    assert dihedral_degrees == pytest.approx(target_degrees, abs=0.5)
    np.testing.assert_allclose(np.linalg.norm(np.diff(xyz[0, pairs], axis=1), axis=-1)[:, 0], lengths, atol=0.01)
    assert not violations.any()
    _, early_violations = minimize_restraints(*problem, SETTINGS._replace(iteration_count=1))
    assert early_violations.any()


@numba.njit
def list_contacts(xyz, is_active, restraints, settings):
    return _list_contacts(xyz, is_active, restraints, settings)


@pytest.mark.parametrize(("box_width", "active_fraction"), [(3, 1), (20, 1), (20, 0.3), (2000, 1)])
def test_cell_list_matches_brute_force(box_width, active_fraction):
    rng = np.random.default_rng(0)
    xyz = (rng.random((150, 1, 3)) * box_width + rng.normal(size=(150, 2, 3))).reshape(-1, 3).astype(np.float32)
    is_active = rng.random(300) <= active_fraction
    restraints = build_test_restraints(
        300, spheres=np.tile([0, 0, 0, 1.5, 3.0], (300, 1)), exclusions=sparse.eye_array(300, format="csr")
    )
    is_expected = np.triu((squareform(pdist(xyz)) < 4) & (is_active | is_active[:, None]), 1)
    contacts, _ = list_contacts(xyz, is_active, restraints, SETTINGS)
    assert sorted(map(sorted, contacts.tolist())) == np.argwhere(is_expected).tolist()
