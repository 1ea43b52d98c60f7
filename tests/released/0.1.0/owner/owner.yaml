train:
  features:
    image: features.npy
  labels: rows.csv:class
  ids: rows.csv:id
  fields:
    year: rows.csv:year
training:
  epochs: 30
  width: 8
