_target_: anyface_pl.models.heads.swift.SwiftHead
depth: 1
expansion: 2
