"""The simulation-study engine: seeded replicates of any method, checkpoints and performance measures."""
