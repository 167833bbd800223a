"""Hydra composition, sweeps, and local and SLURM launch."""
