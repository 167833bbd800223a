# images/ and annotations/xmls/. A box is the head with its ears. Images without XML, which include
# the whole official test split, are unlabelled and excluded.
format: 1
name: oxford_pet
credit: Oxford-IIIT Pet (Parkhi, Vedaldi, Zisserman and Jawahar, 2012)
terms: non-commercial research only
get: https://www.robots.ox.ac.uk/~vgg/data/pets/
read: {reader: voc}
classes: {cat: animal, dog: animal}
one_based: true
attributes:
  species: {field: class}
labelled_by: {boxes: the Oxford-IIIT Pet authors, species: the Oxford-IIIT Pet authors}
