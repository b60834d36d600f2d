"""Coordinates from distances: classical multidimensional scaling, then SMACOF (de Leeuw, 1977), in batches."""

import torch
from torch import Tensor

from kinemol.modeling.chain_geometry import compute_signed_volumes
from kinemol.modeling.moljepa.decoder import get_all_pair_indices
from kinemol.utils.parallel import map_in_torch_threads

_CHUNK_DISTANCE_COUNT = 160_000  # the matrices of one chunk fit in the CPU cache
_SUBSPACE_DIM = 6
_SUBSPACE_ITERATION_COUNT = 3
_RELAXATION_FACTOR = 1.8  # any factor below 2 still lowers the stress


def to_distance_matrix(distances: Tensor, point_count: int) -> Tensor:
    """Convert `distances` (batch, pairs), in the order of `get_all_pair_indices`, to (batch, points, points)."""
    matrix = distances.new_zeros(len(distances), point_count, point_count)
    rows, columns = get_all_pair_indices(point_count, distances.device)
    matrix[:, rows, columns] = distances
    return matrix + matrix.transpose(1, 2)


def _run_classical_scaling(distances: Tensor) -> Tensor:
    """Return the top three axes of the Gram matrix, by subspace iteration from low-frequency cosines."""
    point_count = distances.shape[-1]
    squared_distances = distances.square()
    phases = (torch.arange(point_count, device=distances.device, dtype=distances.dtype) + 0.5) * (
        torch.pi / point_count
    )
    frequencies = torch.arange(1, min(_SUBSPACE_DIM, point_count - 1) + 1, device=distances.device)
    basis = torch.cos(phases[:, None] * frequencies)

    def multiply_by_gram_matrix(vectors: Tensor) -> Tensor:
        product = squared_distances @ (vectors - vectors.mean(dim=-2, keepdim=True))
        return (product.mean(dim=-2, keepdim=True) - product) / 2

    for _ in range(_SUBSPACE_ITERATION_COUNT):
        basis = torch.linalg.qr(multiply_by_gram_matrix(basis)).Q
    eigenvalues, eigenvectors = torch.linalg.eigh(basis.transpose(1, 2) @ multiply_by_gram_matrix(basis))
    return basis @ eigenvectors[..., -3:] * eigenvalues[:, None, -3:].clamp(min=1e-2).sqrt()


def run_smacof(distances: Tensor, bond_weight: float = 1.0, iterations: int = 100, tolerance: float = 0.01) -> Tensor:
    """Return centred coordinates of either chirality in Å, with shape (batch, points, 3).

    Args:
        distances: The target distances in Å, (batch, points, points).
        bond_weight: The weight of consecutive points in the stress, relative to other pairs.
        iterations: The maximum number of iterations.
        tolerance: The iteration stops once no coordinate changes by this much, in Å.
    """
    point_count = distances.shape[-1]
    weights = 1 - torch.eye(point_count, dtype=distances.dtype, device=distances.device)
    for diagonal_offset in (-1, 1):
        weights.diagonal(diagonal_offset).fill_(bond_weight)
    inverse_laplacian = torch.linalg.inv(torch.diag(weights.sum(dim=1)) - weights + 1 / point_count)

    def minimize_stress(target_distances: Tensor) -> Tensor:
        xyz = _run_classical_scaling(target_distances)
        weighted_targets = target_distances * weights
        for _ in range(iterations):
            squared_norms = xyz.square().sum(dim=-1, keepdim=True) + 1e-3
            ones = torch.ones_like(squared_norms)
            # |a − b|² = −2 a·b + |a|² + |b|², as one matrix product.
            left = torch.cat([xyz, squared_norms, ones], dim=-1)
            right = torch.cat([-2 * xyz, ones, squared_norms], dim=-1)
            ratios = (left @ right.transpose(1, 2)).clamp_(min=1e-3).rsqrt_().mul_(weighted_targets)
            sums = ratios @ torch.cat([xyz, ones], dim=-1)
            step = inverse_laplacian @ (sums[..., 3:] * xyz - sums[..., :3]) - xyz
            xyz = xyz + _RELAXATION_FACTOR * step
            if step.abs().max() < tolerance:
                break
        return xyz - (_RELAXATION_FACTOR - 1) * step  # end on an unrelaxed step, which also corrects the scale

    if distances.device.type != "cpu":
        return minimize_stress(distances)
    chunk_size = max(1, _CHUNK_DISTANCE_COUNT // point_count**2)
    return torch.cat(map_in_torch_threads(minimize_stress, distances.split(chunk_size)))


def reconstruct_coordinates(distances: Tensor, signed_volumes: Tensor) -> Tensor:
    """Return centred coordinates in Å, with shape (batch, residues, 3).

    Args:
        distances: All pair distances in Å, (batch, pairs).
        signed_volumes: The values of `compute_signed_volumes` that select the chirality, (batch, residues − 3).
    """
    residue_count = signed_volumes.shape[1] + 3
    xyz = run_smacof(to_distance_matrix(distances.clamp(min=1), residue_count), bond_weight=2.0 * residue_count)
    is_mirrored = (compute_signed_volumes(xyz) * signed_volumes).sum(dim=1) < 0
    return torch.where(is_mirrored[:, None, None], -xyz, xyz)
