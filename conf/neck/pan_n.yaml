_target_: anyface_pl.models.necks.pan.Pan
width: 64
max_width: 256
depth: 1
