_target_: anyface_pl.models.necks.pan.Pan
width: 128
max_width: 512
depth: 1
