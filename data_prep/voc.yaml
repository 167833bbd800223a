# Pascal VOC XML files.
format: 1
read: {reader: voc}
