# RAF-DB's aligned crops as <split>/<emotion code>/. The official test split becomes val.
format: 1
name: rafdb_aligned
credit: RAF-DB (Li, Deng and Du, 2017)
terms: non-commercial research only
get: http://www.whdeng.cn/RAF/model1.html
read: {reader: images, files: "{split:train|test}/{emotion:[1-7]}/*", one_face: true}
crop_box: [0, -0.06, 1, 1.02]
attributes:
  emotion: {codes: {1: surprise, 2: fear, 3: disgust, 4: happy, 5: sad, 6: angry, 7: neutral}}
labelled_by: {emotion: RAF-DB}
split: {codes: {test: val}}
