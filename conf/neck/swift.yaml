_target_: anyface_pl.models.necks.fpn.Fpn
width: [48, 64, 64]
smooth: false
