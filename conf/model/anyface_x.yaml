# @package _global_
defaults:
  - override /backbone: csp_x
  - override /neck: pan_x
  - override /head: anyface
  - override /loss: anyface

model:
  name: anyface_x
  domains: [human, animal, cartoon]
