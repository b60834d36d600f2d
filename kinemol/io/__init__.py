"""Readers and writers of structures and trajectories, mdCATH files and downloads."""

import kinemol.utils.parallel  # noqa: F401  # every job starts here, so the CPU quota applies before NumPy loads
