_target_: anyface_pl.models.backbones.timm_backbone.TimmBackbone
name: efficientnet_b0.ra_in1k
pretrained: false
