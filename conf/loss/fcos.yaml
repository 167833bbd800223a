defaults:
  - base
  - _self_

score: focal
box: giou
landmarks: smooth_l1
gains: {landmarks: 0.5}
