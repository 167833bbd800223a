_target_: anyface_pl.models.necks.yolov3.Yolov3Neck
width: 128
depth: 2
