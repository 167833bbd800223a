# LabelMe JSON files, one for each image.
format: 1
read: {reader: labelme}
