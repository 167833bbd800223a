# <n>_<Name>_<age>_<m or f>.jpg. It has no boxes: pass --model.
format: 1
name: agedb
credit: AgeDB (Moschoglou and others, 2017; iBUG)
terms: see the owners' page
get: https://ibug.doc.ic.ac.uk/resources/agedb/
read:
  reader: images
  pattern: '{:\d+}_{person}_{age:\d+}_{gender:[mf]}.*'
  one_face: true
attributes:
  gender: {codes: {m: male, f: female}}
labelled_by: {age: AgeDB, gender: AgeDB}
split: {by: person}
