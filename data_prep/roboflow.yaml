# A Roboflow export: COCO, YOLO, Pascal VOC or TensorFlow CSV.
format: 1
alternatives: true
read: [{reader: coco}, {reader: yolo}, {reader: voc}, {reader: table}]
