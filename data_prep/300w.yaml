# SOURCE contains any of afw/, helen/, lfpw/, ibug/ and 300W/. val is the usual "full" test set of 689,
# with its common and challenging subsets; test is the 600 images of the private set.
# `photo` is spelled as in 300W-LP's names, so that renderings of a val image are excluded from training.
format: 1
name: 300w
credit: 300-W (Sagonas, Tzimiropoulos, Zafeiriou and Pantic; iBUG)
terms: non-commercial research only
get: https://ibug.doc.ic.ac.uk/resources/300-W/
read:
  - reader: points
    files: 'afw/{id:\d+}_*.pts'
    fields: {split: train, photo: "afw_{id}"}
  - reader: points
    files: 'helen/trainset/{id:\d+}_*.pts'
    fields: {split: train, photo: "helen_{id}"}
  - reader: points
    files: 'helen/testset/{id:\d+}_*.pts'
    fields: {split: val, subset: common, photo: "helen_{id}"}
  - reader: points
    files: 'lfpw/trainset/image_{id}.pts'
    fields: {split: train, photo: "lfpw_image_train_{id}"}
  - reader: points
    files: 'lfpw/testset/image_{id}.pts'
    fields: {split: val, subset: common, photo: "lfpw_image_test_{id}"}
  - reader: points
    files: 'ibug/image_{id:\d+}*.pts'
    fields: {split: val, subset: challenging, photo: "ibug_image_{id}"}
  - reader: points
    files: '0{:[12]}_{subset:Indoor|Outdoor}/*.pts'
    fields: {split: test}
scheme: ibug68
one_based: true
box_from_points: [0, 0, 0, 0]
exhaustive: false
labelled_by: {landmarks: iBUG, boxes: the extent of the points}
split: {val: 0, sizes: {val: 689}}
