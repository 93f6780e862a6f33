# MovieLens 100K (GroupLens): u.data, and optionally u.user and u.item.
#   graphrec train u.data --users u.user --items u.item --config datasets/movielens-100k.yaml --out runs/ml
# Add `--task next-item` to rank films instead of predicting ratings of 4 and 5.
encoding: latin-1
columns: user, item, rating, time
user_columns: user, age, gender, occupation, zip
item_columns: item, title, released, video_released, url, unknown, action, adventure, animation, children,
  comedy, crime, documentary, drama, fantasy, film_noir, horror, musical, mystery, romance, sci_fi, thriller,
  war, western
label: rating
positive_from: 4
ignore: title, released, video_released, url
