_target_: anyface_pl.models.necks.fpn.Fpn
width: 24
smooth: true
