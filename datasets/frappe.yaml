# Frappe (Baltrunas et al. 2015): frappe.csv, tab-separated.
#   graphrec train frappe.csv --config datasets/frappe.yaml --out runs/frappe
# The file lists only apps that were used, so the task is to rank apps. The click benchmark of the same name
# adds sampled negatives and a label, and needs no config.
task: next-item
sep: "\t"
user: user
item: item
ignore: cnt
