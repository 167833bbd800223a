# The five sizes of AnyFace++. The paper trains only m; see anyface_paper.
defaults:
  - anyface_paper
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: anyface_n,anyface_s,anyface_m,anyface_l,anyface_x
