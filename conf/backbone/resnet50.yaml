_target_: anyface_pl.models.backbones.timm_backbone.TimmBackbone
name: resnet50.a1_in1k
pretrained: false
