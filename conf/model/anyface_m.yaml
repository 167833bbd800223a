# @package _global_
defaults:
  - override /backbone: csp_m
  - override /neck: pan_m
  - override /head: anyface
  - override /loss: anyface

model:
  name: anyface_m
  domains: [human, animal, cartoon]
