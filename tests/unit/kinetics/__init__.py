"""Unit tests of `kinemol.kinetics`."""
