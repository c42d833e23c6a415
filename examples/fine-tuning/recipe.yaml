name: fine-tuning
description: MiniLM, fine-tuned to tell which of 77 things a bank's customer asks about.
data:
  # Banking77, by Casanueva et al., CC BY 4.0.
  train: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data/train.csv
  test: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data/test.csv
  inputs:
    text:
      type: text
      encoder: hf://sentence-transformers/all-MiniLM-L6-v2
      max_length: 32
      learning_rate: 0.0002
  label: category
model:
  args: {units: [], dropout: 0.1}
train:
  # Two epochs.
  steps: 626
  batch_size: 32
  learning_rate: 0.002
  lr_schedule: {kind: polynomial, warmup: 50, horizon: 626}
  log_every: 25
