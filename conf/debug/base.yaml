# @package _global_
# Shared by the debug options: a new run directory each time, no loader processes and no W&B.
run_dir: runs/debug/${now:%Y-%m-%d_%H-%M-%S}

data:
  workers: 0

logger:
  mode: disabled

trainer:
  log_every_n_steps: 1
  limit_val_batches: 1
  limit_test_batches: 1
