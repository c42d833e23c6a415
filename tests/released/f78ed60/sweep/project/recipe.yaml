name: sweep
data:
  train: s3://released-sweep/inputs/train.parquet
  test: s3://released-sweep/inputs/test.parquet
  label: dear
  features:
  - x
  - y
  - side
  holdout: 50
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
sweep:
  values:
    train.learning_rate:
    - 0.001
    - 0.05
