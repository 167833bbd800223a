# Table 4 of the VAN-FCOS paper: Rematch is 0.7 hard AP above Ori, and Quad is best at 70.5.
# Each run's metrics include its positives on each level, as `positives/stride<N>`.
defaults:
  - van_fcos_paper
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      head: fcos_ori,fcos_rematch,fcos_quad
