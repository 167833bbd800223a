# @package _global_
# Repeats one training batch. With a correct model, loss/total decreases.
defaults:
  - base

ema: null

trainer:
  overfit_batches: 1
  max_steps: 200
  val_check_interval: 200
