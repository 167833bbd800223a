_target_: anyface_pl.models.heads.fcos.FcosHead
depth: 1
expansion: 2
