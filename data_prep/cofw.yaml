# SOURCE contains COFW_train_color.mat and COFW_test_color.mat. The official test split becomes val.
format: 1
name: cofw
credit: COFW (Burgos-Artizzu, Perona and Dollar, 2013)
terms: see the owners' page
get: https://data.caltech.edu/records/bc0bf-nc666
read: {reader: cofw}
scheme: cofw29
one_based: true
exhaustive: false
labelled_by: {landmarks: the COFW authors, boxes: the COFW authors}
split: {codes: {test: val}}
