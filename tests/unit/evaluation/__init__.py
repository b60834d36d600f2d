"""Unit tests of `kinemol.evaluation`."""
