# 68 landmarks in FG-NET's own order, which is not 300W's.
format: 1
name: fgnet
credit: the FG-NET Aging Database
terms: non-commercial research only
get: https://yanweifu.github.io/FG_NET_data/
read:
  reader: points
  files: '{person:\d{3}}a{age:\d\d}*.pts'
scheme:
  name: fgnet68
  points: 68
  flip_pairs: [[0, 14], [1, 13], [2, 12], [3, 11], [4, 10], [5, 9], [6, 8],
    [15, 21], [16, 22], [17, 23], [18, 24], [19, 25], [20, 26],
    [27, 32], [28, 33], [29, 34], [30, 35], [31, 36],
    [37, 45], [38, 44], [39, 43], [40, 42], [46, 47],
    [48, 54], [49, 53], [50, 52], [55, 59], [56, 58], [60, 62], [63, 65]]
  normalisers: {pupils: [[31], [36]], outer_corners: [[27], [32]]}
  normaliser: pupils
  converts_to: {five: [[31], [36], [67], [48], [54]]}
box_from_points: [0, 0.3, 0, 0]  # the forehead, as in a WIDER FACE box
exhaustive: false
labelled_by: {landmarks: FG-NET, age: FG-NET, boxes: the extent of the points}
split: {by: person}
