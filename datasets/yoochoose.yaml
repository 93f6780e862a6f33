# YOOCHOOSE (RecSys Challenge 2015): yoochoose-clicks.dat.
#   graphrec train yoochoose-clicks.dat --config datasets/yoochoose.yaml --out runs/yoochoose
task: interest
columns: session, time, item, context
ignore: context  # the page that the click came from, which is no property of the item
