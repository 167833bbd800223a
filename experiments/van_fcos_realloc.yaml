# Table 3 of the VAN-FCOS paper: Realloc is 4.7 hard AP above Reduce at nearly equal cost.
defaults:
  - van_fcos_paper
  - _self_
  - override /head: fcos_rematch

# Reduce, whose first stage has 16 channels, has a 64-channel neck; Realloc has 24.
model:
  neck_widths: {stem16: 64, stem24: 24}
neck:
  width: "${oc.select:model.neck_widths.stem${backbone.widths.0}}"

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: van_reduce,van_realloc
