# The detection dataset. Its 50,000 training images are train and dev here, and detval is val.
format: 1
name: icartoonface
credit: iCartoonFace (Zheng and others, 2020; iQIYI)
terms: non-commercial research only
get: https://github.com/luxiangju-PersonAI/iCartoonFace
read:
  - &train
    reader: table
    files: personai_icartoonface_dettrain_anno_updated*.csv
    columns: [image, x1, y1, x2, y2]
    image:
      - icartoonface_dettrain/{image}
      - personai_icartoonface_dettrain/icartoonface_dettrain/{image}
    fields: {split: train}
  - <<: *train
    files: icartoonface_dettrain.csv
    unless: personai_icartoonface_dettrain_anno_updated*.csv
  - reader: table
    files: personai_icartoonface_detval.csv
    columns: [image, x1, y1, x2, y2, class]
    image: personai_icartoonface_detval/{image}
    fields: {split: val}
domain: cartoon
labelled_by: {boxes: the iCartoonFace authors}
