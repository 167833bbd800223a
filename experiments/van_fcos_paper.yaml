# VAN-Realloc with quadruple pixel prediction on WIDER FACE (Zhu and Lou 2022, section 4.1).
#
# Published (Tables 4 and 5): hard AP 70.5 at 1.05 G multiply-accumulates.
# Protocol: WIDER FACE's official one on val, with images stretched to 640x480 and no test-time
#   augmentation.
# Departures: the widths, depths and MLP ratio are inferred from the paper's prose and its cost. The
#   towers use BatchNorm for each level. The padding is gray, not the dataset's mean color. The
#   paper specifies no range for the crop or the color jitter. About 5% of train is held out as dev, and
#   it selects the reported checkpoint.
defaults:
  - override /model: van_fcos
  - override /data: wider

published:
  source: Zhu and Lou 2022, Table 4
  metrics: {wider/ap_hard: 0.705}

# The paper uses neither weight averaging nor gradient clipping.
ema: null

model:
  scheme: null
  resize: 640x480

trainer:
  max_epochs: 300
  gradient_clip_val: null
