# A Label Studio export: JSON, JSON-MIN, COCO, YOLO or Pascal VOC.
format: 1
alternatives: true
read: [{reader: label_studio}, {reader: coco}, {reader: yolo}, {reader: voc}]
