name: columns
data:
  train: s3://released-columns/inputs/train.csv
  test: s3://released-columns/inputs/test.csv
  inputs:
    code:
      type: id
      buckets: 7
    note: text
    tags: sequence
    price: auto
    rooms: auto
    day: auto
    member: auto
    engine: auto
    country: auto
    point: auto
  label:
    dear: auto
    rent: number
    kinds: classes
  holdout: 0.2
model:
  args:
    units:
    - 4
train:
  steps: 6
  batch_size: 8
  log_every: 1
  validate_every: 3
