# YOLO text files: boxes, keypoints, polygons, oriented boxes, or the 18 columns of AnyFace++.
format: 1
read: {reader: yolo}
