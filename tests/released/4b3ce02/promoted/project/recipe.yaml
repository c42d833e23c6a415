name: promoted
data:
  train: s3://released-promoted/inputs/train.parquet
  test: s3://released-promoted/inputs/test.parquet
  label: price
  features:
  - x
  - y
  - side
  holdout: 0.2
model:
  builder: mlp
  args:
    units:
    - 4
train:
  steps: 6
  batch_size: 8
  log_every: 1
  validate_every: 3
  optimizer:
    name: adam
  learning_rate: 0.01
gate:
  threshold: 0
