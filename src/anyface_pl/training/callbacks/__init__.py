"""Lightning callbacks: weight averaging, checkpoints, early stopping, preemption and progress."""
