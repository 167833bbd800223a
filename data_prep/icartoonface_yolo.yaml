# A subset of iCartoonFace's detection data in YOLO format: {images,labels}/{train,val}/.
format: 1
name: icartoonface_yolo
credit: iCartoonFace (Zheng and others, 2020; iQIYI)
terms: non-commercial research only
get: https://github.com/luxiangju-PersonAI/iCartoonFace
read: {reader: yolo}
domain: cartoon
labelled_by: {boxes: the iCartoonFace authors}
split: {dev: 0.08}
