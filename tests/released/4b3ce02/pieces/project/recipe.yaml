name: pieces
data:
  train: s3://released-pieces/inputs/train
  test: s3://released-pieces/inputs/test
transform:
  resize: 6
  scale: 0.00390625
model:
  builder: own:build
train:
  steps: 6
  batch_size: 8
  log_every: 1
  validate_every: 3
  optimizer:
    name: adam
  learning_rate: 0.01
