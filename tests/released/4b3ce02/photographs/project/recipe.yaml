name: photographs
data:
  train: s3://released-photographs/inputs/train
  test: s3://released-photographs/inputs/test
  holdout: 0.25
  inputs:
    image:
      type: image
      size: 8
      augment:
      - resized_crop
      - flip
model:
  args:
    units:
    - 4
train:
  steps: 6
  batch_size: 8
  log_every: 1
  validate_every: 3
