name: archive
base: ../data/archive
codes: publish
train:
  features:
    pixels: pixels.npy
  labels: rows.csv:digit
  ids: rows.csv:id
