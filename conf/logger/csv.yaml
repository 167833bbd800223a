# Only log.csv.
{}
