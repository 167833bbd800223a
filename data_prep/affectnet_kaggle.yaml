# The 96-pixel AffectNet subset in YOLO format. Its splits are not AffectNet's official ones.
# Each box is the whole crop, and its class, which data.yaml names, is the emotion.
format: 1
name: affectnet_kaggle
credit: AffectNet (Mollahosseini, Hasani and Mahoor, 2017), with images from FFHQ
terms: non-commercial research only
read: {reader: yolo}
classes: {"*": human}
unlabelled: skip
crop_box: [0, 0, 1, 1]
attributes:
  emotion: {field: class, codes: {contempt: null}}
labelled_by: {emotion: the subset's uploader}
