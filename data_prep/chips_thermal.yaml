# Frames are near-duplicates, so they split by subject. group1 probably shows the same people.
format: 1
name: chips_thermal
credit: the Chips Thermal Face Dataset
terms: non-commercial research and education only
read: {reader: yolo, files: "annotations_yolo_format/*.txt", pattern: "{person}_*"}
leave_out: {person: group1}
labelled_by: {boxes: the Chips authors}
split: {by: person, val: [5], dev: [3]}
