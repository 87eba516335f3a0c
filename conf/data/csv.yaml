# @package _global_
data:
  name: csv
  format: csv
