_target_: anyface_pl.losses.detection.DetectionLoss
_partial_: true
# task_aligned, simota, range or anchor; null is the head's default. Also accepts a _target_.
assigner: null
assigner_options: {}
# bce, focal, quality_focal, or a _target_ that maps logits and targets to elementwise losses
score: bce
# giou, diou, ciou, or a _target_ that maps predicted and target boxes to one loss each
box: ciou
# wing, squared or smooth_l1
landmarks: wing
# l1, squared or smooth_l1; also for other numeric attributes
age: l1
# fixed or learnt
weighting: fixed
# With learnt, the groups of terms that each share a weight, such as [[box, dfl], [age]]; the other
# terms use their fixed gains. null learns a separate weight for every term.
learnt_terms: null
# The weight of each term; 1 for a term that is not listed.
gains: {score: 1.0, box: 1.0, dfl: 1.0, centerness: 1.0, domain: 1.0, landmarks: 1.0, age: 1.0, gender: 1.0, emotion: 1.0}
# Attributes whose classes are weighted by their inverse frequency, such as [emotion].
balanced: []
# Additional terms by name, each a _target_ with _partial_: true.
terms: {}
