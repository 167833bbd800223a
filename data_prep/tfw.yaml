# {train,val,test}/{indoor,outdoor}.csv with the grayscale images, which the authors train on.
# The subjects' metadata.csv, anywhere in SOURCE, gives the age and gender of indoor faces.
format: 1
name: tfw
credit: TFW (Kuzdeuov, Aubakirova, Koishigarina and Varol, 2022; ISSAI)
terms: see the owners' page
get: https://github.com/IS2AI/TFW
read:
  - &indoor
    reader: table
    files: "{split:train|val|test}/{subset:indoor}.csv"
    columns: [image, x1, y1, x2, y2, point0_x, point0_y, point1_x, point1_y, point2_x, point2_y,
      point3_x, point3_y, point4_x, point4_y]
    image: "{subset}_gray/{image}"
    pattern: "{person:[^_/]+}_*"
  - <<: *indoor
    files: "{split:train|val|test}/{subset:outdoor}.csv"
    pattern: null
lookup: {files: "{:metadata|subjects?}.csv", key: person, column: Sub_ID, fields: [age, gender]}
leave_out: {image: "(.*_)?m[^_]*"}  # The authors skip these too; they appear to be mirrored copies.
scheme: five
labelled_by: {boxes: the TFW authors, landmarks: the TFW authors, age: the TFW authors, gender: the TFW authors}
