_target_: anyface_pl.models.heads.anyface.AnyFaceHead
bins: 16
box_width: 76
