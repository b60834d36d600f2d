"""Unit tests of `kinemol.app`."""
