"""Unit tests of `kinemol.homology`."""
