_target_: anyface_pl.identity.inception.InceptionResNetV1
