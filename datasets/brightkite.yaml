# Brightkite check-ins (SNAP, Cho et al. 2011): loc-brightkite_totalCheckins.txt.gz. Times are UTC.
#   graphrec train loc-brightkite_totalCheckins.txt.gz --config datasets/brightkite.yaml --out runs/brightkite
task: next-place
sep: "\t"
columns: user, time, lat, lon, place
drop_invalid: true
k_core: 10
