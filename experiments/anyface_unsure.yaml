# Absent attributes on animals and cartoons, against the paper's age 101 and "unsure".
defaults:
  - anyface_paper
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.unsure: false,true
