"""General-purpose helpers: arrays, errors, files, hashing, threads, progress, units and tables."""
