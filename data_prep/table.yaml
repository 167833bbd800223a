# CSV or TSV with a header, and a row for each face. docs/recipes.md lists the columns.
format: 1
read: {reader: table}
