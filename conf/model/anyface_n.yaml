# @package _global_
defaults:
  - override /backbone: csp_n
  - override /neck: pan_n
  - override /head: anyface
  - override /loss: anyface

model:
  name: anyface_n
  domains: [human, animal, cartoon]
