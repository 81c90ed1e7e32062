# List the devices to scrape in any .yml file in this folder. Leave out those that push, or they count twice.
# Give each its device name as `instance`, which is the name on its traces:
#
# - targets: ["192.0.2.17:9102"]
#   labels: {instance: line7-a}
[]
