# IoU-aware scores and dynamic assignment, as in SCRFD and YuNet.
defaults:
  - base
  - _self_

assigner: simota
score: quality_focal
box: diou
landmarks: smooth_l1
gains: {box: 2.0, dfl: 0.25, domain: 0.25, landmarks: 1.0, age: 0.5, gender: 0.5, emotion: 0.5}
