# View 1: trains on peopleDevTrain.txt, and is scored on other people, with pairsDevTest.txt.
format: 1
name: lfw_view1
credit: Labeled Faces in the Wild (Huang, Ramesh, Berg and Learned-Miller, 2007; UMass)
terms: no licence is stated
get: https://vis-www.cs.umass.edu/lfw/
read:
  reader: lfw
  pairs: pairsDevTest.txt
  people: {train: peopleDevTrain.txt, val: peopleDevTest.txt}
split: {by: person, dev: 0.12, dev_limit: 1500}
crop_box: [0.31, 0.25, 0.69, 0.77]
