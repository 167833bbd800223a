# The basic subset, with Image/original/ and Annotation/. The official test split becomes val.
format: 1
name: rafdb
credit: RAF-DB (Li, Deng and Du, 2017)
terms: non-commercial research only
get: http://www.whdeng.cn/RAF/model1.html
read:
  reader: rafdb
  files: "{:(?<!compound/)}EmoLabel/list_patition_label.txt"
  columns: [image, emotion]
scheme: five
exhaustive: false
attributes:
  emotion: {codes: {1: surprise, 2: fear, 3: disgust, 4: happy, 5: sad, 6: angry, 7: neutral}}
  gender: {codes: {0: male, 1: female, 2: null}}
  age: {codes: {0: 0-3, 1: 4-19, 2: 20-39, 3: 40-69, 4: 70-100}}
groups:
  race: {codes: {0: Caucasian, 1: African-American, 2: Asian}}
labelled_by: {emotion: RAF-DB, gender: RAF-DB, age: RAF-DB, boxes: RAF-DB, landmarks: RAF-DB}
split: {codes: {test: val}}
