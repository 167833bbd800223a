# AnyFace++ m on its seventeen datasets (AnyFace++, section 4.2). The authors took 234 hours on two A100s.
#
# Published
#   Table 2, WIDER val AP:   92.9 easy, 91.2 medium, 83.8 hard
#   Table 3, test AP50:      93.9 AnimalWeb, 90.8 iCartoonFace, 99.3 TFW outdoor, 100.0 TFW indoor
#   Table 4, emotion:        61.0 AffectNet, 85.0 RAF-DB (overall; its class mean is 73.1)
#   Table 5, gender:         95.4 UTKFace, 94.5 Adience, 93.0 FairFace
#   Table 6, age MAE:        5.85 AgeDB, 3.10 AFAD, 5.17 UTKFace
# Protocol: WIDER FACE's official one, at a long edge of 640. For the other datasets the authors use
#   test splits, some unpublished, and drop missed faces. A run reports val where a dataset has one,
#   and counts misses.
# Departures:
#   - Eq. 3's three trainable weights are learned as log-variances, clamped to [-1, 1]. They multiply
#     the constant gains of the authors' code, since the paper specifies no initial values.
#   - The face score uses sigmoid BCE, as the authors' code does. The Wing loss is not wrapped in
#     their saturating term, and attributes are trained on assigned priors only.
#   - Animals and cartoons have no attributes, and an age range remains an interval.
#   - Face crops are pasted into full images, and their borders are not trained as boxes.
#   - A mosaic's other images are sampled from the same batch. The paper specifies no shear range; it is 2 degrees.
#   - Training images that leak into a held-out split are excluded, and dev is split off train.
#   - The weight average's decay warms up as (1 + step) / (10 + step).
defaults:
  - override /model: anyface_m
  - override /loss: anyface_paper
  - override /optim: sgd

published:
  source: AnyFace++, Table 2
  metrics: {wider/ap_easy: 0.929, wider/ap_medium: 0.912, wider/ap_hard: 0.838}

model:
  scheme: five
  attributes: [age, gender, emotion]

data:
  mix: wider+tfw+fer2013+affectnet+rafdb+imdb_clean+utkface+adience+megaage+megaage_asian+afad+agedb+fairface+uagd+fgnet+icartoonface+animalweb
  # Sample all images uniformly.
  temperature: 1
  crops_per_sample: 1
  batch_size: 52

loss:
  age: squared
  learnt_terms: [[box, dfl], [landmarks], [age]]

# The authors' loss is the mean times the batch size, and this loss is the mean. Their learning rate
# of 0.01 is therefore multiplied by 52, and their gradient clipping at 10 and weight decay of
# 0.0005 * 52 / 64 are divided by 52. Rescale all three if you change data.batch_size.
optim:
  lr: 0.52
  weight_decay: 7.8125e-6

augment:
  mosaic_until: 0.95
  focus: 0.0
  framing: {close_ups: 0.0}
  colour: {saturation: 0.7, brightness: 0.4, contrast: 0.0, grey: 0.0}

trainer:
  max_epochs: 200
  gradient_clip_val: 0.1923
