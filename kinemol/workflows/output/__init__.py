"""Writing results without data loss: staged directories, run records, ensembles and resumable checkpoints."""
