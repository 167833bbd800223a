"""One reader for each label format. A reader yields a `SourceItem` for each image."""
