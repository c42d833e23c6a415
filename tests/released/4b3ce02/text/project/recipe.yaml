name: text
data:
  train: s3://released-text/inputs/train.csv
  test: s3://released-text/inputs/test.txt
  vocab_size: 12
  text:
    lowercase: true
  csv:
    column: body
model:
  builder: word_lstm
  args:
    units: 4
    depth: 1
train:
  steps: 6
  batch_size: 8
  log_every: 1
  validate_every: 3
  optimizer:
    name: adam
  learning_rate: 0.01
  sequence_length: 5
  clip_norm: 1.0
