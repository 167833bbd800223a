defaults:
  - base
  - _self_

name: adam
schedule: plateau
patience: 2
