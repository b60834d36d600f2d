"""Tests that start subprocesses, clusters, servers or a browser."""
