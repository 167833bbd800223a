# Any timm model with feature maps: analyser=timm analyser.backbone.name=resnet18.a1_in1k
_target_: anyface_pl.models.analyser.Analyser
size: 96
width: 128
backbone:
  _target_: anyface_pl.models.backbones.timm_backbone.TimmBackbone
  name: mobilenetv3_small_100
  pretrained: false
