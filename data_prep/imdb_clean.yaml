# The _1024 lists with imdb-clean-1024/, or else the plain lists with the original imdb/.
# The official scripts write every list to csvs/, and the _1024 lists also beside the resized images.
format: 1
name: imdb_clean
credit: IMDB-clean (Lin, Shen, Wang and Pantic, 2022), from IMDB-WIKI (Rothe, Timofte and Van Gool)
terms: see the owners' page
get: https://github.com/yiminglin-ai/imdb-clean
alternatives: true
read:
  - &resized
    reader: table
    files: imdb-clean-1024/imdb_{split:train|valid|test}_new_1024.csv
    image: ["imdb-clean-1024/{image}", "data/imdb-clean-1024/{image}"]
    pattern: '{person:nm\d+}_*'
  - <<: *resized
    files: imdb_{split:train|valid|test}_new_1024.csv
    unless: 'data/imdb/{:\d\d}/*'
  - <<: *resized
    files: imdb_{split:train|valid|test}_new.csv
    image: ["imdb/{image}", "data/imdb/{image}"]
exhaustive: false
attributes:
  gender: {codes: {M: male, F: female, U: null}}
labelled_by: {age: IMDb dates, gender: IMDb, boxes: a model of IMDB-clean's}
