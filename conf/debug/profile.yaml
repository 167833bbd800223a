# @package _global_
# Prints the time spent in each hook. trainer.profiler=advanced or pytorch prints more detail.
defaults:
  - base

trainer:
  profiler: simple
  max_steps: 20
  val_check_interval: 20
