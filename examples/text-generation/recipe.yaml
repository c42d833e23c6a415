name: text-generation
description: distilgpt2, tuned with LoRA to describe a restaurant from a list of facts.
data:
  # E2E, by Novikova et al., CC BY-SA 4.0. Each row has the facts in `mr` and a description in `ref`.
  train: train.csv
  test: test.csv
  holdout: 0
  label: {ref: {type: text, from: "hf://distilbert/distilgpt2", tune: lora}}
train: {steps: 300, batch_size: 4, optimizer: {name: adam}, learning_rate: 0.001}
