# YOLOv3 + EfficientNet-B0 with 68 landmarks on 300W-LP ("Detecting Facial Region and Landmarks at Once
# via Deep Network", section 3.1).
#
# Published (Tables 1 and 2): an error of 2.32 by inner eye corners; 2.36 on HELEN and 2.28 on LFPW.
#   That is half of the best figures published under easier normalizers, so it is not a reproduction target.
# Protocol: the authors' 2,448 held-out 300W-LP images, whose list is unpublished. Here the split
#   is by source image. A run reports the error by outer corners; for the paper's normalizer, use
#   `anyface evaluate --normaliser inner_corners`.
# Departures: the box loss is GIoU, not squared error. Anchors are fitted to the dataset. The paper
#   names no batch size, length, warm-up, augmentation or pretraining. It stops early, as `patience`
#   does here.
defaults:
  - override /model: yolov3_landmarks

backbone:
  pretrained: true

data:
  mix: 300w_lp

select: 300w_lp/nme
patience: 6
# The paper uses neither weight averaging nor gradient clipping.
ema: null

trainer:
  max_epochs: 100
  gradient_clip_val: null
  check_val_every_n_epoch: 1
