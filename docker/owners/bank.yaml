name: bank
base: ../data/bank
codes: hold
train:
  features:
    shadows: shadows.npy
  labels: rows.csv:digit
  ids: rows.csv:id
