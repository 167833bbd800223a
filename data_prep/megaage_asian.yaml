# SOURCE contains list/, train/ and test/. It has no boxes: pass --model. The official test split becomes val.
format: 1
name: megaage_asian
credit: MegaAge (Zhang, Liu, Li and Loy, 2017)
terms: see the owners' page
get: http://mmlab.ie.cuhk.edu.hk/projects/MegaAge/
read:
  reader: line_lists
  files: list/{split:train|test}_name.txt
  lists: {age: "{split}_age.txt"}
  image: "{split}/{image}"
labelled_by: {age: MegaAge}
split: {codes: {test: val}}
