# View 2: every image is in test, with the ten folds of pairs.txt. To train, use lfw_view1.
format: 1
name: lfw
credit: Labeled Faces in the Wild (Huang, Ramesh, Berg and Learned-Miller, 2007; UMass)
terms: no licence is stated
get: https://vis-www.cs.umass.edu/lfw/
read: {reader: lfw, pairs: pairs.txt}
crop_box: [0.31, 0.25, 0.69, 0.77]
