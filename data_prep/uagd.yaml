# Its layout is not published. Put a CSV with the columns image, age and gender in SOURCE, and pass
# --model or --crops. Numeric genders need --code. It includes images of UTKFace and AgeDB, and training
# excludes the duplicates and near-duplicates.
format: 1
name: uagd
credit: UAGD, the Uniform Age and Gender Dataset
terms: those of APPA-REAL, UTKFace and AgeDB
read: {reader: table}
labelled_by: {age: UAGD, gender: UAGD}
split: {by: content}
