# Avazu Click-Through Rate Prediction (2014): train.gz or train.csv.
#   graphrec train train.gz --config datasets/avazu.yaml --out runs/avazu
label: click
time: hour
time_format: "%y%m%d%H"
ignore: id
categorical: C1, banner_pos, C14, C15, C16, C17, C18, C19, C20, C21
split: random  # as in the papers; `--split time` is the harder test
