"""The masked Flood complex against brute force, closed forms and symmetries."""

from itertools import combinations

import gudhi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import Delaunay, KDTree
from scipy.spatial.transform import Rotation

import kinemol
from kinemol.homology import COMPLEXES, diagrams, masked_flood
from kinemol.utils.errors import InvalidParameterError

QUICK_SETTINGS = settings(max_examples=12, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def chignolin_arrays(chignolin_path):
    """The atom coordinates, the Cα indices and each atom's residue index."""
    structure = kinemol.read_structure(chignolin_path)
    return structure.atoms_angstrom, structure.atom_index[:, 1], structure.atom_residue_indices


def compute_value_by_brute_force(corners, atoms):
    """Maximise over every point of every face that is equidistant from as many atoms as the face has corners."""
    candidates = list(corners)
    for corner_count in range(2, len(corners) + 1):
        subsets = atoms[list(combinations(range(len(atoms)), corner_count))].reshape(-1, corner_count, 3)
        normals = subsets[:, 1:] - subsets[:, :1]
        squared_norms = (subsets**2).sum(axis=-1)
        for face in map(np.array, combinations(corners, corner_count)):
            matrix = 2 * normals @ (face[1:] - face[0]).T
            right_side = squared_norms[:, 1:] - squared_norms[:, :1] - 2 * normals @ face[0]
            is_solvable = np.abs(np.linalg.det(matrix)) > 1e-10
            weights = np.linalg.solve(matrix[is_solvable], right_side[is_solvable, :, None])[..., 0]
            is_inside = (weights >= -1e-12).all(axis=1) & (weights.sum(axis=1) <= 1 + 1e-12)
            candidates += list(face[0] + weights[is_inside] @ (face[1:] - face[0]))
    return np.linalg.norm(np.array(candidates)[:, None] - atoms, axis=-1).min(axis=1).max()


def compute_filtration(xyz, landmarks, groups):
    tree = masked_flood(xyz, landmarks, groups)
    return {tuple(simplex): value for simplex, value in tree.get_simplices()}


def assert_exact_and_monotone(filtration, xyz, landmarks, groups):
    for simplex, value in filtration.items():
        vertices = np.array(landmarks)[list(simplex)]
        atoms = xyz if groups is None else xyz[~np.isin(groups, groups[vertices])]
        assert value == pytest.approx(compute_value_by_brute_force(xyz[vertices], atoms), abs=1e-6)
        assert all(filtration[face] <= value for face in combinations(simplex, len(simplex) - 1) if face)


@QUICK_SETTINGS
@given(seed=st.integers(0, 10**6), is_masked=st.booleans(), scale=st.sampled_from([0.5, 4.0, 20.0]))
def test_values_are_exact_and_monotone_on_delaunay_complex(seed, is_masked, scale):
    rng = np.random.default_rng(seed)
    xyz = rng.normal(size=(18, 3)) * scale * rng.uniform(0.2, 1, 3)
    residue_indices = rng.permutation(np.arange(18) % 8)
    groups = residue_indices if is_masked else None
    landmarks = rng.permutation(18)[:6]
    filtration = compute_filtration(xyz, landmarks, groups)
    assert_exact_and_monotone(filtration, xyz, landmarks, groups)
    expected_cells = {tuple(sorted(cell)) for cell in Delaunay(xyz[landmarks]).simplices}
    assert {simplex for simplex in filtration if len(simplex) == 4} == expected_cells


@pytest.mark.parametrize("groups", [None, np.arange(18) // 2], ids=["unmasked", "masked"])
def test_values_are_exact_on_degenerate_lattice(groups):
    xyz = np.indices((3, 3, 2)).reshape(3, -1).T * 1.5
    landmarks = [0, 1, 4, 5, 12, 16, 17]
    assert_exact_and_monotone(compute_filtration(xyz, landmarks, groups), xyz, landmarks, groups)


def test_dense_lattice_with_vacancy_needs_many_cuts():
    """The point farthest from all atoms is the vacancy, at one lattice spacing from its neighbours."""
    xyz = np.indices((14, 14, 14)).reshape(3, -1).T.astype(float)
    xyz = xyz[(xyz != [3, 4, 2]).any(axis=1)]
    landmarks = [np.flatnonzero((xyz == corner).all(axis=1))[0] for corner in np.vstack([[0, 0, 0], 13 * np.eye(3)])]
    filtration = compute_filtration(xyz, landmarks, None)
    values = [filtration[0, 1], filtration[0, 1, 2], filtration[0, 1, 2, 3]]
    assert values == pytest.approx([0.5, 0.5**0.5, 1.0], abs=1e-6)


@QUICK_SETTINGS
@given(seed=st.integers(0, 10**6))
def test_values_are_invariant_under_rigid_motion_and_atom_order(chignolin_arrays, seed):
    xyz, landmarks, groups = chignolin_arrays
    rng = np.random.default_rng(seed)
    atom_order = rng.permutation(len(xyz))
    moved_xyz = Rotation.random(rng=rng).apply(xyz)[atom_order] + rng.normal(size=3) * 500
    actual = compute_filtration(moved_xyz, np.argsort(atom_order)[landmarks], groups[atom_order].astype(str))
    assert actual == pytest.approx(compute_filtration(xyz, landmarks, groups), abs=1e-6)


def test_protein_values_are_bounded_by_grid_search(chignolin_arrays):
    """The distance function is 1-Lipschitz, so a grid underestimates its maximum by at most the grid spacing."""
    xyz, landmarks, groups = chignolin_arrays
    for simplex, value in compute_filtration(xyz, landmarks, groups).items():
        dimension = len(simplex) - 1
        division_count = [1, 2000, 200, 40][dimension]
        corners = xyz[landmarks[list(simplex)]]
        weights = np.zeros((1, 0))
        if dimension:
            weights = np.indices((division_count + 1,) * dimension).reshape(dimension, -1).T / division_count
        grid_points = corners[0] + weights[weights.sum(axis=1) <= 1] @ (corners[1:] - corners[0])
        grid_maximum = KDTree(xyz[~np.isin(groups, simplex)]).query(grid_points)[0].max()
        grid_spacing = np.linalg.norm(np.ptp(corners, axis=0)) / division_count
        assert grid_maximum - 1e-6 <= value <= grid_maximum + grid_spacing + 1e-6


def test_masking_only_duplicate_atoms_gives_unmasked_complex(chignolin_arrays):
    xyz, landmarks, _ = chignolin_arrays
    xyz_with_duplicates = np.vstack([xyz, xyz[landmarks]])
    groups = np.append(np.zeros(len(xyz)), 1 + np.arange(10))
    actual = compute_filtration(xyz_with_duplicates, len(xyz) + np.arange(10), groups)
    assert actual == pytest.approx(compute_filtration(xyz, landmarks, None), abs=1e-6)


@pytest.mark.parametrize(
    ("landmark_count", "dimension", "expected_cell_size"),
    [(1, 3, 1), (2, 3, 2), (3, 3, 3), (4, 3, 4), (6, 2, 3), (5, 1, 2)],
)
def test_few_coplanar_or_collinear_landmarks(landmark_count, dimension, expected_cell_size):
    xyz = np.random.default_rng(landmark_count).normal(size=(16, 3)) * 3
    xyz[:landmark_count, dimension:] = 0
    arguments = (Rotation.random(rng=0).apply(xyz), range(landmark_count), np.arange(16))
    filtration = compute_filtration(*arguments)
    assert_exact_and_monotone(filtration, *arguments)
    assert max(map(len, filtration)) == expected_cell_size
    euler_characteristic = sum((-1) ** (len(simplex) - 1) for simplex in filtration)
    assert euler_characteristic == 1


def test_simplex_with_all_atoms_masked_is_omitted():
    assert compute_filtration(np.eye(3), [0, 1, 2], [0, 1, 2]).keys() == {(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)}


@pytest.mark.parametrize(
    ("landmarks", "groups", "message"),
    [
        ([0, 1, 2, 3, 4, 4], None, "coincides with another"),
        ([2, 2], None, "coincides with another"),
        ([0, 1, 1], None, "coincides with another"),
        ([], None, "landmarks must"),
        ([0, 9], None, "landmarks must"),
        ([0.5], None, "landmarks must"),
        ([0], [1, 2], "one label for each"),
    ],
)
def test_invalid_landmarks_or_groups_raise(landmarks, groups, message):
    with pytest.raises(InvalidParameterError, match=message):
        kinemol.homology.masked_flood(np.random.default_rng(0).normal(size=(9, 3)), landmarks, groups)


@pytest.mark.parametrize("xyz", [np.zeros((4, 2)), np.zeros((0, 3)), [[0, 0, np.nan]], [[0, 0, 1e9]]])
def test_invalid_coordinates_raise(xyz):
    with pytest.raises(InvalidParameterError, match="xyz must"):
        masked_flood(xyz, [0])


def test_masked_flood_returns_simplex_tree(chignolin_arrays):
    assert isinstance(masked_flood(chignolin_arrays[0], [0, 5]), gudhi.SimplexTree)


@pytest.mark.parametrize("complex_name", COMPLEXES)
def test_ring_has_loop_that_dies_at_its_radius(complex_name):
    angles = np.arange(120) * 2 * np.pi / 120
    xyz = np.column_stack([10 * np.cos(angles), 10 * np.sin(angles), np.zeros(120)])
    xyz += np.random.default_rng(0).normal(size=(120, 3)) * 0.01
    _, loops, _ = diagrams(xyz, np.arange(0, 120, 5), np.arange(120) // 5, complex_name)
    expected_death = 10 * 3**0.5 if complex_name == "rips-ca" else 10
    assert loops[np.diff(loops).argmax(), 1] == pytest.approx(expected_death, abs=0.1)
