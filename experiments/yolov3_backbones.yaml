# Table 1 of the YOLOv3 landmark paper. Published errors: 2.32, 3.54 and 3.69, in this order.
defaults:
  - yolov3_paper
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: efficientnet_b0,mobilenetv1,resnet50
