# Two convolutions of stride 2 against one of stride 4.
defaults:
  - swift/trial
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone.patch: null,5
