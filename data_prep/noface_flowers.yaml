# Images of flowers, as background with no faces.
format: 1
name: noface_flowers
credit: Flickr photographers, named in the download's LICENSE.txt
terms: CC BY 2.0
get: https://www.tensorflow.org/datasets/catalog/tf_flowers
read: {reader: images}
exhaustive: true
