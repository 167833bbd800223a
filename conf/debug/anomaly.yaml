# @package _global_
# Raises at the first NaN in the backward pass, with the traceback of the forward operation.
defaults:
  - base

compile: false

trainer:
  detect_anomaly: true
