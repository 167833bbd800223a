# yolov3_paper with COFW's 29 landmarks.
#
# Published (section 3 of the paper, no table): an error of 2.56 by inner eye corners on the 507 test
#   images, and a mean IoU of 0.78. Protocol and departures are those of yolov3_paper.
defaults:
  - yolov3_paper
  - _self_

data:
  mix: cofw

select: cofw/nme
patience: 30

optim:
  patience: 10

trainer:
  max_epochs: 500
