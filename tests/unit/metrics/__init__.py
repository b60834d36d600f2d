"""Unit tests of `kinemol.metrics`."""
