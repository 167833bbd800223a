_target_: anyface_pl.models.necks.pan.Pan
width: 192
max_width: 576
depth: 2
