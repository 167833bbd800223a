# Learned task weights, as in the paper, against the fixed gains in its authors' code.
defaults:
  - anyface_paper
  - _self_

# Both runs have the values of that code, so they differ only in loss.weighting.
loss:
  balanced: [emotion]
  gains: {score: 0.5, box: 7.5, dfl: 1.5, landmarks: 0.5, age: 1.3, gender: 0.26, emotion: 0.52}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss: anyface,anyface_fixed
