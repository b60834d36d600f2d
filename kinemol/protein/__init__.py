"""Protein structures and their geometry, with no input or output."""

import kinemol.utils.parallel  # noqa: F401  # applies the CPU quota before NumPy loads
