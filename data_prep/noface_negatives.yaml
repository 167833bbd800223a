# Grayscale photographs, textures and graphics, as background with no faces.
format: 1
name: noface_negatives
credit: the haarcascade-negatives collection
terms: no licence is stated
read: {reader: images}
exhaustive: true
