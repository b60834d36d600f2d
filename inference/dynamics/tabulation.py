"""A trained CGSchNet as the arrays that the kernels read. A filter depends on one distance, so it becomes a spline."""

import copy

import numpy as np
import torch

from kinemol.kernels.force_field_tables import PriorTables, SchNetTables
from kinemol.kernels.simd import TILE_COLUMNS, TILE_ROWS, copy_aligned, pack_weight_panels, round_up_to_multiple
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.utils.arrays import Array

_INTERVAL_COUNTS = (64, 96, 128, 192, 256, 384, 512, 1024)
_SLOPE_TOLERANCE = 2e-5  # of the splines, relative to the filters' own slopes
_MIN_PAIR_DISTANCE_ANGSTROM = 3.4


def _fit_filter_splines(model: CGSchNet) -> Array:
    """Return the (layers, intervals + 3, width) coefficients with the fewest intervals that meet the tolerance."""
    for interval_count in _INTERVAL_COUNTS:
        coefficients = torch.stack(
            [layer.compute_spline_coefficients(interval_count) for layer in model.layers]
        ).numpy()
        first_used_knot = int(interval_count * _MIN_PAIR_DISTANCE_ANGSTROM / model.config.cutoff_angstrom)
        used_coefficients = coefficients[:, first_used_knot:]
        # The error of a cubic spline's slope is proportional to the fourth differences.
        slope_error = np.linalg.norm(np.diff(used_coefficients, 4, axis=1)) / 150
        if slope_error <= _SLOPE_TOLERANCE * np.linalg.norm(np.diff(used_coefficients, 1, axis=1)):
            break
    return coefficients


def _pad_trailing_axes(values: torch.Tensor | Array, *sizes: int) -> Array:
    padded_shape = (*values.shape[: -len(sizes)], *sizes)
    padding = [(0, padded_size - size) for padded_size, size in zip(padded_shape, values.shape, strict=True)]
    return np.pad(np.asarray(values), padding)


def _tabulate_network(model: CGSchNet, type_ids: torch.Tensor) -> SchNetTables:
    layers = model.layers
    row_count = round_up_to_multiple(len(type_ids), TILE_ROWS)
    width = round_up_to_multiple(model.head.in_features, TILE_COLUMNS)
    head_width = round_up_to_multiple(model.head.out_features, TILE_COLUMNS)
    weights = np.zeros((len(layers), 3, width, width))
    biases = np.zeros((len(layers), 3, width))
    for layer_index, layer in enumerate(layers):
        for linear_index, linear in enumerate((layer.source, layer.mix, layer.update)):
            weights[layer_index, linear_index] = _pad_trailing_axes(linear.weight.T, width, width)
            if linear.bias is not None:
                biases[layer_index, linear_index] = _pad_trailing_axes(linear.bias, width)
    head_weights = _pad_trailing_axes(model.head.weight.T, width, head_width)
    embeddings = model.embedding(type_ids)
    chirality_weights = (
        np.zeros((0, 2, width)) if model.twist is None else model.twist(type_ids).view(len(type_ids), 2, -1)
    )
    return SchNetTables(
        copy_aligned(_pad_trailing_axes(_fit_filter_splines(model), width)),
        copy_aligned(_pad_trailing_axes(embeddings, row_count, width)),
        copy_aligned(_pad_trailing_axes(layers[0].source(embeddings), row_count, width)),
        copy_aligned(_pad_trailing_axes(chirality_weights, width)),
        pack_weight_panels(weights),
        pack_weight_panels(weights.swapaxes(-1, -2)),
        copy_aligned(biases),
        pack_weight_panels(head_weights),
        pack_weight_panels(head_weights.T),
        copy_aligned(_pad_trailing_axes(model.head.bias, head_width)),
        copy_aligned(_pad_trailing_axes(model.readout.weight[0], head_width)),
    )


@torch.no_grad()
def tabulate_force_field(model: CGSchNet, sequence: str | None) -> tuple[SchNetTables, PriorTables]:
    """Return the network and the priors of `model` for the one-letter `sequence`, in host memory."""
    type_ids = model.get_bead_type_ids(sequence).cpu()
    model = torch.nn.Module.to(copy.deepcopy(model), "cpu", torch.float64)
    prior_tables = PriorTables(
        model.priors.bonds[type_ids[1:]].numpy(),
        model.priors.angles[type_ids[1:-1]].numpy(),
        model.priors.dihedrals[type_ids[1:-2]].numpy(),
        model.priors.repulsion[type_ids].numpy(),
        float(model.config.cutoff_angstrom),
    )
    return _tabulate_network(model, type_ids), prior_tables
