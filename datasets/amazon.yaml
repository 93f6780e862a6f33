# Amazon product reviews (McAuley et al. 2014): a "ratings only" file, such as ratings_Beauty.csv.
#   graphrec train ratings_Beauty.csv --config datasets/amazon.yaml --out runs/beauty
task: next-item
columns: user, item, rating, time
ignore: rating
k_core: 5
split: leave-last-out
