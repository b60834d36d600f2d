"""Unit tests of `kinemol.data`."""
