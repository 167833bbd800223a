defaults:
  - base
  - _self_

box: giou
landmarks: squared
gains: {box: 5.0, landmarks: 5.0}
