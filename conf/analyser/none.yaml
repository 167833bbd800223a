# @package _global_
# The detector's head predicts the landmarks and attributes, at every prior.
analyser: null
