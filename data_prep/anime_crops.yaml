# Unlabelled 64-pixel crops of anime faces.
format: 1
name: anime_crops
credit: unknown authors
terms: no licence is stated
read: {reader: images, one_face: true}
domain: cartoon
crop_box: [0.1, 0.02, 0.9, 0.88]
