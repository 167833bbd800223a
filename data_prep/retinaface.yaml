# Label lists in the format of RetinaFace's label.txt or SCRFD's labelv2.txt.
format: 1
read: {reader: retinaface}
