# The gains in the AnyFace++ authors' code, in this project's units: their per-image sums are
# evaluated at a batch size of 26 per GPU, and age is in quarters of its range.
defaults:
  - base
  - _self_

gains: {score: 0.5, box: 7.5, dfl: 1.5, landmarks: 0.5, age: 1.3, gender: 0.26, emotion: 0.52}
balanced: [emotion]
