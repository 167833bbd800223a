# MAFA's images with AIZOO's YOLO boxes: class 0 has no mask, and class 1 has one.
# One box has the class None. The boxes are not known to cover every face.
format: 1
name: mafa
credit: MAFA (Ge, Li, Ye and Luo, 2017); boxes by AIZOO
terms: non-commercial research only
read: {reader: yolo}
classes: {"*": human}
exhaustive: false
labelled_by: {boxes: AIZOO}
