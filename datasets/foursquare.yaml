# Foursquare check-ins (Yang et al. 2014): dataset_TSMC2014_NYC.txt or dataset_TSMC2014_TKY.txt.
#   graphrec train dataset_TSMC2014_NYC.txt --config datasets/foursquare.yaml --out runs/nyc
task: next-place
sep: "\t"
encoding: latin-1
columns: user, place, category_id, category, lat, lon, utc_offset, time
category: category
utc_offset: utc_offset
time_format: "%a %b %d %H:%M:%S %z %Y"
ignore: category_id
