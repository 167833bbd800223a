# A CVAT export: its own XML, COCO, YOLO or Pascal VOC.
format: 1
alternatives: true
read: [{reader: cvat}, {reader: coco}, {reader: yolo}, {reader: voc}]
