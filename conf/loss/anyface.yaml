defaults:
  - base
  - _self_

weighting: learnt
gains: {box: 3.0, dfl: 0.5, landmarks: 0.5, emotion: 2.0}
