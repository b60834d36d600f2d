"""The Space's form fields. The page takes its labels and limits from this table, and so do the error messages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FormField:
    """One input of the Space.

    Attributes:
        name: The start of the field's label, by which error messages refer to it.
        hint: A unit or a list of formats, which the label shows in parentheses.
        maximum: The largest value that the Space accepts, for a count.
    """

    name: str
    hint: str | None = None
    maximum: int | None = None

    def format_label(self, qualifier: str | None = None) -> str:
        """Return the label, with `qualifier` between the name and the hint."""
        label = self.name if qualifier is None else f"{self.name} {qualifier}"
        return label if self.hint is None else f"{label} ({self.hint})"


_STRUCTURE_FORMATS = "PDB, mmCIF or GRO"

# Keyed by the Python keyword that each field sets.
FORM_FIELDS = {
    "structure": FormField("Structure", _STRUCTURE_FORMATS),
    "pdb_id": FormField("Or a PDB id"),
    "trajectories": FormField("Trajectories", "XTC, DCD, TRR or NetCDF"),
    "top": FormField("Their topology", _STRUCTURE_FORMATS),
    "n": FormField("Conformations", maximum=2000),
    "steps": FormField("Steps", maximum=500_000),
    "replicas": FormField("Replicas", maximum=16),
    "n_states": FormField("States", maximum=50),
    "chains": FormField("Chains"),
    "extended": FormField("Start from a straight chain"),
    "features": FormField("Features"),
    "horizon_ns": FormField("Horizon"),
    "lag_ns": FormField("Lag"),
    "timestep_ns": FormField("Time between frames"),
    "temperature_kelvin": FormField("Temperature", "K"),
    "model": FormField("Model"),
    "seed": FormField("Seed"),
}


def format_field_name(keyword: str) -> str | None:
    """Return the quoted name of the field that sets `keyword`, or None if the Space has no such field."""
    return f"“{FORM_FIELDS[keyword].name}”" if keyword in FORM_FIELDS else None
