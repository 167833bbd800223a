# The AnyFace++ paper's loss: learned task weights that multiply the gains of its authors' code.
defaults:
  - anyface_fixed
  - _self_

weighting: learnt
balanced: []
