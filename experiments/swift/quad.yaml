# One prediction per cell against four.
defaults:
  - swift/trial
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      head.expansion: 1,2
