# Two ways to choose each face's positives.
defaults:
  - swift/trial
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss.assigner: task_aligned,simota
