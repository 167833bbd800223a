# Any timm model, from its ImageNet weights: backbone.name=resnet18.a1_in1k
defaults:
  - /backbone/resnet50@_here_
  - _self_

pretrained: true
