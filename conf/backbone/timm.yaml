# Any timm model with feature maps: backbone=timm backbone.name=convnext_nano
_target_: anyface_pl.models.backbones.timm_backbone.TimmBackbone
name: resnet18.a1_in1k
pretrained: false
