_target_: anyface_pl.models.heads.yolov3.Yolov3Head
# Nine [width, height] pairs in pixels, by increasing size, or `fit` for k-means on the training faces.
anchors: fit
