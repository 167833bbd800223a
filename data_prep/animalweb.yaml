# <species>_<n>.jpg with <species>_<n>.pts. An image with several faces is repeated for each, under
# other names, so identical images are merged. Splits are by species, in AnyFace's fractions.
format: 1
name: animalweb
credit: AnimalWeb (Khan and others, 2020)
terms: see the owners' page
get: https://fdmaproject.wordpress.com/
read: {reader: points, files: "{species}_*.pts"}
domain: animal
scheme:
  name: animalweb9  # two corners of each eye, nose, mouth corners, upper and lower lip
  points: 9
  flip_pairs: [[0, 3], [1, 2], [5, 6]]
  converts_to: {five: [[0, 1], [2, 3], [4], [5], [6]]}
box_from_points: [0.1, 0.2, 0.1, 0.1]
exhaustive: false
merge_identical: true
labelled_by: {landmarks: AnimalWeb, boxes: the extent of the points}
split: {by: species, val: 0.125, test: 0.2}
