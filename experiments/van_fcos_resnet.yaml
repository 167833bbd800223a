# Table 5 of the VAN-FCOS paper: VAN is 1.0 hard AP above a ResNet of equal cost.
defaults:
  - van_fcos_paper
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: van_realloc,resnet_redesign
