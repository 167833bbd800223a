# fer2013.csv or icml_face_data.csv; otherwise directories <split>/<emotion>/<Usage>_<n>.jpg.
# The name's prefix gives the split, because the common directory copy merges the two test splits.
format: 1
name: fer2013
credit: FER-2013 (Goodfellow and others, 2013)
terms: no licence is stated
get: https://www.kaggle.com/c/challenges-in-representation-learning-facial-expression-recognition-challenge
read:
  - {reader: fer_csv, files: fer2013.csv, rename: {split: Usage}}
  - {reader: fer_csv, files: icml_face_data.csv, rename: {split: Usage}, unless: fer2013.csv}
  - reader: images
    files: "{emotion}/{split:Training|PublicTest|PrivateTest}_*"
    unless: "{:fer2013|icml_face_data}.csv"
    one_face: true
  - reader: images
    files: "{split:train|val|validation|test}/{emotion}/*"
    unless: "{:fer2013.csv|icml_face_data.csv|(?:Training|PublicTest|PrivateTest)_[^/]*}"
    one_face: true
crop_box: [0.11, 0.02, 0.89, 1]
attributes:
  emotion: {codes: {0: angry, 1: disgust, 2: fear, 3: happy, 4: sad, 5: surprise, 6: neutral}}
labelled_by: {emotion: the FER-2013 challenge}
split: {codes: {PublicTest: val, PrivateTest: test}}
