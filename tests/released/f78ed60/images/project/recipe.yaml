name: images
data:
  train: s3://released-images/inputs/train
  test: s3://released-images/inputs/test
  holdout: 2
transform:
  mean: pixel
  scale: 0.015625
  crop: 5
  mirror: true
model:
  builder: own:build
  args:
    filters: 2
train:
  steps: 6
  batch_size: 8
  log_every: 1
  validate_every: 3
  optimizer:
    name: sgd
    args:
      momentum: 0.9
snapshots:
  every_steps: 3
gate:
  threshold: 100
