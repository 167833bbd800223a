# @package _global_
defaults:
  - override /backbone: csp_l
  - override /neck: pan_l
  - override /head: anyface
  - override /loss: anyface

model:
  name: anyface_l
  domains: [human, animal, cartoon]
