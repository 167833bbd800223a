# The release with padding 0.25. For padding 1.25, pass --crop-box 0.34,0.26,0.66,0.69.
format: 1
name: fairface
credit: FairFace (Karkkainen and Joo, 2021)
terms: CC BY 4.0
get: https://github.com/joojs/fairface
read: {reader: table, files: "fairface_label_{split:train|val}.csv"}
crop_box: [0.12, -0.06, 0.88, 0.95]
attributes:
  age: {codes: {more than 70: [70, 100]}}
groups: [race, gender, age]
labelled_by: {age: FairFace, gender: FairFace}
