name: encoder
data:
  train: s3://released-encoder/inputs/train.parquet
  test: s3://released-encoder/inputs/test.parquet
  label: liked
  inputs:
    review:
      type: text
      encoder: s3://released-encoder/inputs/tiny
    shop:
      type: id
      buckets: 11
model:
  args:
    units:
    - 4
train:
  steps: 6
  batch_size: 8
  log_every: 1
  validate_every: 3
