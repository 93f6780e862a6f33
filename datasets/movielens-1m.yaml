# MovieLens 1M (GroupLens): ratings.dat, and optionally users.dat and movies.dat.
#   graphrec train ratings.dat --users users.dat --items movies.dat --config datasets/movielens-1m.yaml --out runs/ml
# Add `--task next-item` to rank films instead of predicting ratings of 4 and 5.
sep: "::"
encoding: latin-1
columns: user, item, rating, time
user_columns: user, gender, age, occupation, zip
item_columns: item, title, genres
label: rating
positive_from: 4
multi: genres
ignore: title
