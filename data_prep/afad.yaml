# AFAD-Full or AFAD-Lite: <age>/<111 or 112>/<person>-<n>.jpg.
format: 1
name: afad
credit: AFAD (Niu, Zhou, Wang, Gao and Hua, 2016)
terms: non-commercial research only
get: https://afad-dataset.github.io/
read:
  reader: images
  pattern: '{age:\d+}/{gender:11[12]}/{person}-*'
  one_face: true
crop_box: [0.1, 0, 0.9, 1]
attributes:
  gender: {codes: {111: male, 112: female}}
labelled_by: {age: AFAD, gender: AFAD}
split: {by: person, val: 0.1}
