# Gowalla check-ins (SNAP, Cho et al. 2011): loc-gowalla_totalCheckins.txt.gz. Times are UTC.
#   graphrec train loc-gowalla_totalCheckins.txt.gz --config datasets/gowalla.yaml --out runs/gowalla
task: next-place
sep: "\t"
columns: user, time, lat, lon, place
drop_invalid: true
k_core: 10
