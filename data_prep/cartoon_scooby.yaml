# antrenare/<character>/ with antrenare/<character>_annotations.txt, and validare/ if it exists.
# Many frames are near-duplicates, in no order, so generated splits are by scene.
# Animal characters, including Scooby, have no boxes and so count as background.
format: 1
name: cartoon_scooby
credit: television frames, boxed for a university course
terms: no licence
read:
  - reader: table
    files: antrenare/{folder}_annotations.txt
    columns: [image, x1, y1, x2, y2, character]
    image: "{folder}/{image}"
    fields: {split: train}
  - reader: table
    files: validare/validare_annotations.txt
    columns: [image, x1, y1, x2, y2, character]
    image: validare/{image}
    fields: {split: val}
domain: cartoon
attributes:
  character: {codes: {unknown: other}}
labelled_by: {boxes: the course, character: the course}
split: {by: scene}
