# AdamW against Muon.
defaults:
  - swift/trial
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optim: adamw,muon
