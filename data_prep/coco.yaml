# COCO JSON. A file named like instances_val.json, or located in val/, determines its split.
format: 1
read: {reader: coco}
