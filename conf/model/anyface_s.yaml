# @package _global_
defaults:
  - override /backbone: csp_s
  - override /neck: pan_s
  - override /head: anyface
  - override /loss: anyface

model:
  name: anyface_s
  domains: [human, animal, cartoon]
