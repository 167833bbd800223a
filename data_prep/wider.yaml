# SOURCE contains WIDER_train/, WIDER_val/, wider_face_split/, eval_tools/ and, for the five landmarks,
# RetinaFace's train/label.txt, SCRFD's train/labelv2.txt or WIDER_FACE_landmark/.
format: 1
name: wider
credit: WIDER FACE (Yang, Luo, Loy and Tang, 2016); five points by the RetinaFace authors
terms: CC BY-NC-ND
get: http://shuoyang1213.me/WIDERFACE/
read: {reader: wider}
scheme: five
exhaustive: true
protocol: wider
labelled_by: {boxes: the WIDER FACE authors, landmarks: the RetinaFace authors}
split: {dev_limit: 500}
