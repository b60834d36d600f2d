"""The masked Flood complex, the complexes that it is compared with, and their persistence diagrams."""

import gudhi
import numpy as np
from gudhi.sklearn.rips_persistence import RipsPersistence
from numpy.typing import ArrayLike
from scipy.spatial import Delaunay, QhullError

from kinemol.kernels import flood_filtration
from kinemol.utils.arrays import Array
from kinemol.utils.complex_names import validate_complex_name
from kinemol.utils.errors import InvalidParameterError

MAX_RIPS_LANDMARKS = 500  # the cost grows with the fourth power of the count
_MAX_COORDINATE = 1e9

PersistenceDiagrams = tuple[Array, ...]  # H0, H1 and H2, each (points, 2) births and deaths


def masked_flood(xyz: ArrayLike, landmarks: ArrayLike, groups: ArrayLike | None = None) -> gudhi.SimplexTree:
    """Return the landmarks' Delaunay complex, filtered by the radius at which balls on the atoms cover each simplex.

    Atoms in the group of one of a simplex's vertices do not cover it. If that masks every atom, the simplex is omitted.

    Args:
        xyz: Atom coordinates with shape (atoms, 3). The filtration values have their unit.
        landmarks: Indices into `xyz`. Vertex i of the tree is `landmarks[i]`.
        groups: The residue of each atom, with shape (atoms,), or None for the unmasked Flood complex.

    Raises:
        InvalidParameterError: If an argument has the wrong shape or range, or the landmarks cannot be triangulated.
    """
    points = np.asarray(xyz, dtype=np.float64)
    landmark_indices = np.asarray(landmarks)
    _validate_points(points)
    _validate_landmark_indices(landmark_indices, len(points))
    points = points - points[landmark_indices].mean(axis=0)
    if groups is None:
        group_ids = np.zeros(len(points), dtype=np.int64)
        landmark_groups = np.full(len(landmark_indices), -1)
    elif np.shape(groups) == (len(points),):
        group_ids = np.unique(groups, return_inverse=True)[1]
        landmark_groups = group_ids[landmark_indices]
    else:
        raise InvalidParameterError(
            f"groups must have one label for each of the {len(points)} atoms, got shape {np.shape(groups)}.",
            parameter="groups",
        )
    atom_order = np.argsort(group_ids, kind="stable")
    landmark_xyz = points[landmark_indices]
    cells = _triangulate_points(landmark_xyz)
    extent = 4 * (np.abs(points).max() + np.abs(landmark_xyz).max()) + 1e-6
    faces, values = flood_filtration.compute_flood_filtration(
        points[atom_order], group_ids[atom_order], landmark_xyz, landmark_groups, cells, extent
    )
    return _build_simplex_tree(faces, values)


def _validate_points(points: Array) -> None:
    if points.shape[1:] != (3,) or not 0 < len(points) <= flood_filtration.MAX_POINT_COUNT:
        raise InvalidParameterError(
            f"xyz must have shape (atoms, 3) with 1 to {flood_filtration.MAX_POINT_COUNT:,} atoms, got {points.shape}.",
            parameter="xyz",
        )
    max_magnitude = np.abs(points).max()
    if not max_magnitude < _MAX_COORDINATE:
        raise InvalidParameterError(
            f"xyz must be finite and below {_MAX_COORDINATE:g} in magnitude, got {max_magnitude:g}.", parameter="xyz"
        )


def _validate_landmark_indices(indices: Array, atom_count: int) -> None:
    is_integer_vector = indices.ndim == 1 and len(indices) > 0 and indices.dtype.kind in "iu"
    if not is_integer_vector or indices.min() < 0 or indices.max() >= atom_count:
        raise InvalidParameterError(
            f"landmarks must be one or more integers from 0 to {atom_count - 1}, "
            f"got {np.array2string(indices, threshold=10)}.",
            parameter="landmarks",
        )


def _build_simplex_tree(faces: Array, values: Array) -> gudhi.SimplexTree:
    """Return the tree of the `faces` whose value is not negative.

    No caller of a kernel may bind a tree to a variable: numba retains the stack frames of a compilation, and gudhi
    would report the tree as a leak.
    """
    tree = gudhi.SimplexTree()
    vertex_counts = (faces >= 0).sum(axis=1)
    for vertex_count in range(1, 5):
        is_selected = (vertex_counts == vertex_count) & (values >= 0)
        if is_selected.any():
            tree.insert_batch(faces[is_selected, :vertex_count].T, values[is_selected])
    return tree


def _triangulate_points(points: Array) -> Array:
    """Return the top Delaunay simplices, as sorted rows, in the line, plane or space that the centred points span."""
    _, singular_values, axes = np.linalg.svd(points, full_matrices=False)
    rank = int((singular_values > 1e-9 * singular_values[0]).sum())
    if rank == 0:
        cells: Array = np.zeros((1, 1))
    elif rank == 1:
        point_order = np.unique((points @ axes[0] / singular_values[0]).round(12), return_index=True)[1]
        cells = np.column_stack([point_order[:-1], point_order[1:]])
    elif len(points) == rank + 1:
        cells = np.arange(len(points))[None]
    else:
        try:
            cells = Delaunay(points if rank == 3 else points @ axes[:2].T).simplices
        except QhullError as error:
            raise InvalidParameterError(
                "The landmarks are too nearly coplanar to triangulate.",
                "Make them exactly coplanar.",
                parameter="landmarks",
            ) from error
    cells = np.sort(cells, axis=1).astype(np.int64)
    cell_counts = np.bincount(cells.ravel(), minlength=len(points))
    if not cell_counts.all():
        raise InvalidParameterError(
            f"Landmark {cell_counts.argmin()} coincides with another.", "Remove duplicates.", parameter="landmarks"
        )
    return cells


def diagrams(xyz: Array, landmarks: Array, groups: Array, complex: str = "mflood") -> PersistenceDiagrams:
    """Compute the persistence diagrams of one conformation.

    Args:
        xyz: Atom coordinates with shape (atoms, 3).
        landmarks: The indices of the Cα atoms in `xyz`.
        groups: The residue of each atom, with shape (atoms,). Only "mflood" uses it.
        complex: One of `COMPLEXES`.

    Returns:
        The births and deaths of H0, H1 and H2, each with shape (points, 2), in the unit of `xyz`. They are diameters
        for "rips-ca", and radii for the other complexes.

    Raises:
        KinemolError: If `complex` is unknown or does not support the input.
    """
    complex = validate_complex_name(complex)
    if complex == "rips-ca":
        if len(landmarks) > MAX_RIPS_LANDMARKS:
            raise InvalidParameterError(
                f"rips-ca takes at most {MAX_RIPS_LANDMARKS} residues, got {len(landmarks)}.",
                "Use mflood or alpha-ca.",
                parameter="complex",
            )
        return tuple(RipsPersistence([0, 1, 2], homology_coeff_field=2).fit_transform([xyz[landmarks]])[0])
    if complex.startswith("alpha"):
        points = xyz if complex == "alpha" else xyz[landmarks]
        alpha_complex = gudhi.AlphaComplex(points=points.astype(np.float64))
        return _compute_persistence(alpha_complex.create_simplex_tree(output_squared_values=False))
    return _compute_persistence(masked_flood(xyz, landmarks, groups if complex == "mflood" else None))


def _compute_persistence(tree: gudhi.SimplexTree) -> PersistenceDiagrams:
    tree.compute_persistence(homology_coeff_field=2, persistence_dim_max=tree.dimension() < 3)
    return tuple(tree.persistence_intervals_in_dimension(dimension).reshape(-1, 2) for dimension in range(3))
