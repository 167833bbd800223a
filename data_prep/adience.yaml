# fold_0_data.txt to fold_4_data.txt, with faces/. The published protocol averages five folds:
# here fold 4 is val. For another, copy this recipe and move `val` under split.codes.
format: 1
name: adience
credit: Adience (Eidinger, Enbar and Hassner, 2014)
terms: non-commercial research only
get: https://talhassner.github.io/home/projects/Adience/Adience-data.html
read:
  reader: table
  files: 'fold_{split:\d}_data.txt'
  # The box columns refer to the Flickr originals, so they are renamed to unused fields.
  rename: {image: original_image, flickr_x: x, flickr_y: y}
  image: faces/{user_id}/coarse_tilt_aligned_face.{face_id}.{image}
  fields: {person: "{user_id}/{face_id}", photo: "adience/{user_id}/{image}"}
crop_box: [0.24, 0.16, 0.76, 0.82]
attributes:
  gender: {codes: {m: male, f: female, u: null}}
  age: {codes: {None: null, "(25, 23)": 25-32}}  # a typo in one copy of the lists
labelled_by: {age: Adience, gender: Adience}
split:
  by: user_id
  codes: {0: train, 1: train, 2: train, 3: train, 4: val}
