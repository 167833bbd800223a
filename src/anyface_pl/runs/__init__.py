"""The run directory and its state. This package imports neither torch nor Hydra."""
