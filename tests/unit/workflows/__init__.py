"""Unit tests of `kinemol.workflows`."""
