"""Ensembles from a MarS-FM: its source, its flow, and the geometry projection."""
