# A directory of images for each person. Needs --crops, or --model to find the face in each image.
format: 1
read: {reader: images, pattern: "{person}/*", one_face: true}
split: {by: person}
