# The full release (training.csv, validation.csv) or that of 2021 (train_set/, val_set/).
# In the 2021 release each image is its face's box; here the box comes from the landmarks.
format: 1
name: affectnet
credit: AffectNet (Mollahosseini, Hasani and Mahoor, 2017)
terms: see the owners' page
get: http://mohammadmahoor.com/affectnet/
read:
  - reader: table
    files: "{split:training|validation}.csv"
    columns: [image, x, y, w, h, points, emotion, valence, arousal]
    image:
      - Manually_Annotated_Images/{image}
      - Manually_Annotated/Manually_Annotated_Images/{image}
  - reader: affectnet_arrays
    files: "{split:train|val}_set/annotations/{id}_exp.npy"
leave_out: {emotion: 10, x: "null"}  # 10 is no face
scheme: ibug68
box_from_points: [0, 0.25, 0, 0]
exhaustive: false
attributes:
  emotion:  # contempt (7), none (8) and uncertain (9) are not among the seven classes
    codes: {0: neutral, 1: happy, 2: sad, 3: surprise, 4: fear, 5: disgust, 6: angry, 7: null, 8: null, 9: null}
  valence: {range: [-1, 1], codes: {-2: null}}
  arousal: {range: [-1, 1], codes: {-2: null}}
labelled_by: {emotion: AffectNet, valence: AffectNet, arousal: AffectNet, boxes: a model of AffectNet's, landmarks: a model of AffectNet's}
