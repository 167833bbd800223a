# @package _global_
defaults:
  - override /task: crops
  - override /backbone: identity/inception_resnet_v1
  - override /augment: identity/facenet

model:
  name: facenet
  dimensions: 128
  # How the last feature map is reduced: average, flatten or depthwise.
  pooling: average
  # Average the embeddings of a crop and its mirror image, except while training.
  average_mirror: false
  # triplet or arcface. With teacher=, the loss is the cosine distance to the teacher's embeddings.
  loss: triplet
  # A squared distance for triplet, and an angle in radians for arcface.
  margin: 0.2
  # ArcFace's factor from cosines to logits.
  scale: 64.0
  # With a teacher: the weight of the loss on the cosines between all pairs of a batch.
  similarity_gain: null

data:
  image_size: 160
  batch_size: 128
  photos_per_person: 4
  # true embeds each image with the teacher once; false embeds each augmented crop.
  cache_teacher: true
  # With cache_teacher=false, the probability that a crop is blended with another one.
  mixup: 0.0

optim:
  lr: 0.001

datamodule:
  _target_: anyface_pl.training.datamodules.embedder.EmbedderDataModule
  cache_teacher: ${data.cache_teacher}
  mixup: ${data.mixup}
  photos_per_person: ${data.photos_per_person}

module:
  _target_: anyface_pl.training.modules.embedder.EmbedderModule.from_datamodule
  loss: ${model.loss}
  margin: ${model.margin}
  scale: ${model.scale}
  similarity_gain: ${model.similarity_gain}
  architecture:
    dimensions: ${model.dimensions}
    pooling: ${model.pooling}
    average_mirror: ${model.average_mirror}
    input_size: ${data.image_size}
