# The aligned chips, named <age>_<gender>_<race>_<time>.jpg.chip.jpg, and any landmark_list_part*.txt.
# Three names lack a field, and it is not known which. Many images are copies, so they split by content.
format: 1
name: utkface
credit: UTKFace (Zhang, Song and Qi, 2017)
terms: non-commercial research only
get: https://susanqq.github.io/UTKFace/
read:
  reader: images
  files: "{:(?<!crop_part1/)}*.chip.jpg"  # crop_part1/ repeats a part of UTKFace/
  pattern: '{age:\d+}_{gender:\d}_{race:\d}_*'
  skip_unmatched: true
  one_face: true
  point_lists: landmark_list_part*.txt
scheme: ibug68
crop_box: [0.07, -0.07, 0.93, 0.99]
attributes:
  gender: {codes: {0: male, 1: female}}
groups:
  race: {codes: {0: White, 1: Black, 2: Asian, 3: Indian, 4: Other}}
labelled_by:
  age: "a model, checked by the UTKFace authors"
  gender: "a model, checked by the UTKFace authors"
  landmarks: the UTKFace authors
split: {by: content, val: 0.1}
