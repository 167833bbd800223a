_target_: anyface_pl.models.necks.pan.Pan
width: 320
max_width: 640
depth: 3
