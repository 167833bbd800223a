# An image with <image>.cat beside it. One cat is labelled in each image, even where there are more.
format: 1
name: cat_dataset
credit: the CAT set (Zhang, Sun and Tang, 2008)
terms: non-commercial research only
get: https://archive.org/details/CAT_DATASET
read: {reader: points, files: "{series}_*.cat"}
domain: animal
scheme:
  name: cat9  # eye, eye, mouth, then each ear's base, tip and base, from the left
  points: 9
  flip_pairs: [[0, 1], [3, 8], [4, 7], [5, 6]]
  normalisers: {pupils: [[0], [1]]}
  normaliser: pupils
  converts_to: {five: [[0], [1], [], [], []]}
box_from_points: [0.02, 0.02, 0.02, 0.15]  # the head with its ears, down to the chin
exhaustive: false
labelled_by: {landmarks: the CAT authors, boxes: the extent of the points}
split: {by: series}  # images that share a number may show one cat
