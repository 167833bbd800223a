# Each run is evaluated on a domain that it never trains on: a dataset of weight 0 is only evaluated.
# The runs are: all, no animals, no cartoons, no thermal images, no humans.
defaults:
  - anyface_paper
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.left_out: none,animal,cartoon,thermal,human

data:
  left_out: none
  mix: ${data.arms.${data.left_out}}
  visible: wider+fer2013+affectnet+rafdb+imdb_clean+utkface+adience+megaage+megaage_asian+afad+agedb+fairface+uagd+fgnet
  arms:
    none: ${data.visible}+tfw+icartoonface+animalweb
    animal: ${data.visible}+tfw+icartoonface+animalweb:0
    cartoon: ${data.visible}+tfw+icartoonface:0+animalweb
    thermal: ${data.visible}+tfw:0+icartoonface+animalweb
    human: wider:0+tfw:0+icartoonface+animalweb
