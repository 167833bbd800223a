_target_: anyface_pl.models.backbones.timm_backbone.TimmBackbone
name: mobilenetv1_100
pretrained: false
