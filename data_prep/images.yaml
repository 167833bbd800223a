# Images without labels. With --exhaustive they have no faces, and are background.
# With --model, a model labels them. With --crops and --pattern, labels are parsed from their paths.
format: 1
read: {reader: images}
