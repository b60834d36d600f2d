"""Unit tests of `kinemol.workflows.batch`."""
