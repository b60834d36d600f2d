"""The plots of the reports, public as `kinemol.plots`. Each function returns a matplotlib figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import mdtraj
import numpy as np
from matplotlib.axes import Axes

from kinemol.evaluation.ensemble_summary import CALPHA_CONTACT_CUTOFF_ANGSTROM, EnsembleSummary
from kinemol.metrics.labels import FORECAST_METHOD_LABELS
from kinemol.protein.structure import GAP_END_MARK, LOW_CONFIDENCE_MARK, Structure
from kinemol.report.figures import (
    BLUE,
    GREY,
    ORANGE,
    NotebookFigure,
    add_colour_bar,
    add_legend,
    create_panels,
    format_residue_axis,
)
from kinemol.utils.arrays import Array
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN

type Ensemble = mdtraj.Trajectory | EnsembleSummary

_MARK_STYLES = {LOW_CONFIDENCE_MARK: ("#f2c879", "low confidence"), GAP_END_MARK: ("#d98c8c", "end of a gap")}
_HOMOLOGY_LABELS = ("connected components", "loops", "voids")


def _plot_residue_profile(axes: Axes, structure: Structure, values: Array, **line_style: Any) -> None:
    """Plot one value for each residue, with a gap in the line at each chain break."""
    residue_indices = np.arange(len(structure), dtype=float)
    break_indices = np.flatnonzero(~structure.is_bonded_to_previous)
    axes.plot(
        np.insert(residue_indices, break_indices, np.nan),
        np.insert(values, break_indices, np.nan),
        linewidth=1.4,
        **line_style,
    )
    axes.set_xlim(-0.5, len(structure) - 0.5)


def _select_first_two_columns(coordinates: Array) -> Array:
    """Return an array with shape (frames, 2), whose second column is zero if `coordinates` has only one."""
    return np.pad(coordinates, ((0, 0), (0, 1)))[:, :2]


def flexibility(ensemble: Ensemble, reference_rmsf_angstrom: Array | None = None) -> NotebookFigure:
    """Plot the Cα RMSF along the sequence, with marked residues shaded.

    Args:
        ensemble: The frames, as an `mdtraj.Trajectory`.
        reference_rmsf_angstrom: A second profile for comparison, with shape (residues,).
    """
    summary = EnsembleSummary.from_ensemble(ensemble)
    structure = summary.structure
    figure, (axes,) = create_panels(("Residue", "Cα RMSF (Å)"))
    y_limit = max(summary.rmsf_angstrom.max(), 0.1) * 1.08
    ensemble_label = None if reference_rmsf_angstrom is None else "ensemble"
    _plot_residue_profile(axes, structure, summary.rmsf_angstrom, color=BLUE, label=ensemble_label)
    if reference_rmsf_angstrom is not None:
        _plot_residue_profile(axes, structure, reference_rmsf_angstrom, color=ORANGE, label="reference")
        y_limit = max(y_limit, reference_rmsf_angstrom.max() * 1.08)
    residue_edges = np.arange(len(structure) + 1) - 0.5
    for mark, (colour, label) in _MARK_STYLES.items():
        is_marked = structure.residue_marks == mark
        if is_marked.any():
            axes.stairs(y_limit * is_marked, residue_edges, fill=True, color=colour, alpha=0.5, label=label)
    chain_boundaries = np.flatnonzero(structure.chain_ids[1:] != structure.chain_ids[:-1]) + 0.5
    axes.vlines(chain_boundaries, 0, y_limit, "#999", linewidth=0.6)
    if axes.get_legend_handles_labels()[0]:
        add_legend(axes)
    axes.set_ylim(0, y_limit)
    format_residue_axis(axes.xaxis, structure, 10)
    return figure


def distributions(values: Mapping[str, Sequence[Array]]) -> NotebookFigure:
    """Plot one histogram panel for each observable. Non-finite values are ignored.

    Args:
        values: For each axis label, the ensemble's values with shape (frames,), and optionally the reference's.
    """
    figure, panels = create_panels(*((label, "Fraction of frames") for label in values), height_inches=2.7)
    for axes, samples in zip(panels, values.values(), strict=True):
        finite_samples = [sample[np.isfinite(sample)].astype(float).round(4) for sample in samples]
        edges = np.histogram_bin_edges(np.concatenate(finite_samples), 30)
        for sample, colour, label in zip(finite_samples, (BLUE, ORANGE), ("ensemble", "reference"), strict=False):
            fractions = np.histogram(sample, edges)[0] / max(1, len(sample))
            axes.stairs(fractions, edges, fill=colour == BLUE, color=colour, alpha=0.8, linewidth=1.6, label=label)
        if len(samples) > 1:
            add_legend(axes)
    return figure


def compactness(ensemble: Ensemble) -> NotebookFigure:
    """Plot histograms of the Cα radius of gyration and of the fraction of native contacts in `ensemble`."""
    summary = EnsembleSummary.from_ensemble(ensemble)
    return distributions(
        {
            "Cα radius of gyration (Å)": [summary.radius_of_gyration_angstrom],
            "Fraction of native contacts": [summary.native_contact_fractions],
        }
    )


def residue_maps(ensemble: Ensemble) -> NotebookFigure:
    """Plot the Cα contact frequencies and the displacement cross-correlations in `ensemble`."""
    summary = EnsembleSummary.from_ensemble(ensemble)
    figure, panels = create_panels(*[("Residue", "Residue")] * 2, height_inches=3.7, right_margin=0.1)
    maps = [
        (summary.contact_frequencies, "Blues", 0, f"Fraction of frames within {CALPHA_CONTACT_CUTOFF_ANGSTROM:g} Å"),
        (summary.cross_correlations, "RdBu_r", -1, "Correlation of displacements"),
    ]
    extent = (-0.5, len(summary.structure) - 0.5) * 2
    for axes, (matrix, colour_map, minimum, label) in zip(panels, maps, strict=True):
        image = axes.imshow(
            matrix, colour_map, vmin=minimum, vmax=1, origin="lower", extent=extent, interpolation="none"
        )
        add_colour_bar(axes, image, label)
        for axis in (axes.xaxis, axes.yaxis):
            format_residue_axis(axis, summary.structure, 4)
    return figure


def principal_motions(ensemble: Ensemble) -> NotebookFigure:
    """Plot the Cα displacements and the variance fractions of the first three principal components of `ensemble`."""
    summary = EnsembleSummary.from_ensemble(ensemble)
    figure, (axes,) = create_panels(("Residue", "Cα displacement (Å)"))
    components = zip(*summary.principal_components[:2], (BLUE, ORANGE, GREY), strict=False)
    for rank, (variance_fraction, displacements, colour) in enumerate(components, 1):
        label = f"motion {rank}: {variance_fraction:.0%} of the variance"
        _plot_residue_profile(axes, summary.structure, displacements, color=colour, label=label)
    axes.set_ylim(0)
    format_residue_axis(axes.xaxis, summary.structure, 10)
    add_legend(axes)
    return figure


def free_energy_surface(
    coordinates: Mapping[str, Array],
    temperature_kelvin: float | None = None,
    labels: tuple[str, str] = ("Coordinate 1", "Coordinate 2"),
    weights: Mapping[str, Array] | None = None,
) -> NotebookFigure:
    """Plot −kT ln p over the first two coordinates, with common bins and colours in all panels.

    Args:
        coordinates: For each panel title, an array with shape (frames, coordinates).
        temperature_kelvin: The temperature for energies in kcal/mol. Without it, they are in kT.
        labels: The x and y labels.
        weights: For any panel title, the frame weights with shape (frames,).
    """
    right_margin = 0.1 if len(coordinates) > 1 else 0.4
    figure, panels = create_panels(*[labels] * len(coordinates), height_inches=3.5, right_margin=right_margin)
    points_by_title = {title: _select_first_two_columns(values) for title, values in coordinates.items()}
    min_frame_count = min(map(len, points_by_title.values()))
    bin_count = int(np.clip(min_frame_count**0.5 / 1.6, 8, 50))
    all_points = np.concatenate(list(points_by_title.values()))
    edges = [np.histogram_bin_edges(column.astype(float).round(4), bin_count) for column in all_points.T]
    unit = "kcal/mol" if temperature_kelvin else "kT"
    thermal_energy = BOLTZMANN_KCAL_PER_MOL_KELVIN * temperature_kelvin if temperature_kelvin else 1.0
    free_energies = []
    for title, points in points_by_title.items():
        counts = np.histogramdd(points.round(4), edges, weights=(weights or {}).get(title))[0]
        free_energies.append(-thermal_energy * np.ma.log(counts.T / counts.max()) + 0)  # adding 0 turns -0.0 into 0.0
    max_free_energy = max(free_energy.max() for free_energy in free_energies)
    colour_limit = max(thermal_energy, min(8 * thermal_energy, max_free_energy))
    extent = (*edges[0][[0, -1]], *edges[1][[0, -1]])
    for axes, title, free_energy in zip(panels, points_by_title, free_energies, strict=True):
        image = axes.imshow(
            free_energy, vmin=0, vmax=colour_limit, origin="lower", extent=extent, aspect="auto", interpolation="none"
        )
        add_colour_bar(axes, image, f"Free energy ({unit})")
        axes.set_title(title, fontsize="medium")
    return figure


def ramachandran(counts: Mapping[str, Array]) -> NotebookFigure:
    """Plot backbone torsion densities on a logarithmic scale.

    Args:
        counts: For each panel title, a histogram from −180° to 180° with shape (φ bins, ψ bins).
    """
    right_margin = 0.1 if len(counts) > 1 else 0.55
    figure, panels = create_panels(*[("φ (°)", "ψ (°)")] * len(counts), height_inches=3.5, right_margin=right_margin)
    for axes, (title, histogram) in zip(panels, counts.items(), strict=True):
        log_fractions = np.ma.log10(histogram.T / max(1, histogram.sum()))
        image = axes.imshow(
            log_fractions, "Blues", vmin=-5, vmax=-1, origin="lower", extent=(-180, 180) * 2, interpolation="none"
        )
        add_colour_bar(axes, image, "log₁₀ of the fraction")
        axes.set(xticks=[-180, 0, 180], yticks=[-180, 0, 180])
        axes.set_title(title, fontsize="medium")
    return figure


def persistence_diagrams(diagrams: Mapping[str, Sequence[Array]]) -> NotebookFigure:
    """Plot persistence diagrams, with up to 1,000 finite points of each dimension.

    Args:
        diagrams: For each panel title, the births and deaths in Å of dimensions 0, 1 and 2, each with shape
            (points, 2).
    """
    figure, panels = create_panels(*[("Birth (Å)", "Death (Å)")] * len(diagrams), height_inches=3.5)
    for axes, (title, points_by_dimension) in zip(panels, diagrams.items(), strict=True):
        for points, colour, label in zip(points_by_dimension, (GREY, BLUE, ORANGE), _HOMOLOGY_LABELS, strict=True):
            finite_points = points[np.isfinite(points[:, 1])]
            stride = 1 + len(finite_points) // 1000
            axes.plot(*finite_points[::stride].T, "o", color=colour, markersize=3, alpha=0.7, label=label)
        diagonal_start = min(axes.dataLim.x0, 9)  # x0 is infinite if there are no points
        axes.axline((diagonal_start, diagonal_start), slope=1, color="#c5cad0", linewidth=0.8)
        axes.legend(title=title, loc="lower right", frameon=False)
    return figure


def curves(values: Sequence[Sequence[float]] | Array, x_label: str, y_label: str, step: float = 1) -> NotebookFigure:
    """Plot series such as losses or energies, each averaged in up to 100 blocks.

    Args:
        values: The series, with shape (series, points).
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        step: The x value of the first point, and the spacing of the others.
    """
    figure, (axes,) = create_panels((x_label, y_label))
    colour = BLUE if len(values) == 1 else None
    for series in values:
        points = np.column_stack([step * np.arange(1, len(series) + 1), series])
        block_means = [block.mean(axis=0) for block in np.array_split(points, min(100, len(series)))]
        marker = "o" if len(series) < 30 else None
        axes.plot(*np.transpose(block_means), color=colour, marker=marker, linewidth=1.2)
    return figure


def implied_timescales(metrics: Mapping[str, Any]) -> NotebookFigure:
    """Plot the implied timescales against the lag, from the `metrics` of `msm`."""
    figure, (axes,) = create_panels(("Lag (ns)", "Implied timescale (ns)"))
    lags_ns = np.array(metrics["implied_timescales"]["lags_ns"], dtype=float)
    timescales_ns = np.array(metrics["implied_timescales"]["timescales_ns"], dtype=float)
    axes.loglog(lags_ns, timescales_ns, marker="o", markersize=3)
    axes.fill_between(lags_ns, 0, lags_ns, color="#e3e6e9")
    axes.axvline(metrics["lag_ns"], color=GREY, linestyle=":")
    return figure


def chapman_kolmogorov(metrics: Mapping[str, Any]) -> NotebookFigure:
    """Plot the predicted and the counted probability of being in the initial set, from the `metrics` of `msm`."""
    figure, (axes,) = create_panels(("Time (ns)", "Probability of the same set"))
    predicted = np.array(metrics["ck_test"]["predicted"], dtype=float)
    counted = np.array(metrics["ck_test"]["counted"], dtype=float)
    times_ns = metrics["lag_ns"] * np.arange(len(predicted) + 1)
    for set_index, (predicted_series, counted_series) in enumerate(zip(predicted.T, counted.T, strict=True)):
        colour = f"C{set_index}"
        axes.plot(times_ns, [1, *predicted_series], color=colour, label=f"set {set_index}")
        axes.plot(times_ns[1:], counted_series, "o", color=colour)
    axes.set_ylim(0, 1.02)
    add_legend(axes)
    return figure


def state_map(coordinates: Array, states: Array, central: Array) -> NotebookFigure:
    """Plot up to 2,000 frames on the first two coordinates, coloured by Markov state.

    Args:
        coordinates: An array with shape (frames, coordinates).
        states: The Markov state of each frame, with shape (frames,).
        central: The index of each state's central frame. The first 30 are labelled with the state's number.
    """
    figure, (axes,) = create_panels(("Coordinate 1", "Coordinate 2"), height_inches=3.5)
    points = _select_first_two_columns(coordinates)
    stride = 1 + len(states) // 2000
    axes.scatter(
        points[::stride, 0],
        points[::stride, 1],
        c=states[::stride] % 10,
        s=5,
        cmap="tab10",
        vmin=0,
        vmax=9,
        alpha=0.6,
        linewidths=0,
    )
    for markov_state, (x, y) in enumerate(points[central[:30]].tolist()):
        axes.text(x, y, str(markov_state), weight="bold", ha="center", va="center")
    return figure


def forecast_skill(metrics: Mapping[str, Any]) -> NotebookFigure:
    """Plot each method's error relative to persistence with its 95% interval, from the `metrics` of `forecast`."""
    x_label = "Mean squared error over that of persistence (lower is better)"
    figure, (axes,) = create_panels((x_label, ""), height_inches=2.1)
    axes.set_position((0.13, 0.26, 0.85, 0.68))
    relative_errors = metrics["mse_over_persistence"]
    labels = {method: label for method, label in FORECAST_METHOD_LABELS.items() if method in relative_errors}
    for row_index, method in enumerate(labels):
        colour = BLUE if method == metrics["method"] else GREY
        axes.plot(metrics["mse_over_persistence_95"][method], [-row_index] * 2, color=colour, linewidth=2)
        axes.plot(relative_errors[method], -row_index, "o", color=colour, markersize=8)
    axes.axvline(1, color=GREY, linestyle=":")
    axes.set(yticks=-np.arange(len(labels)), yticklabels=list(labels.values()), ylim=(-2.6, 0.6), xlim=0)
    return figure
