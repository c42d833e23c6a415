format: 1
number: 1
created: '2026-12-30T06:10:31+00:00'
workers: 2
recipe:
  name: script
  description: ''
  seed: 0
  data:
    format: auto
    encoding: null
    train:
    - s3://released-script/inputs/train.parquet
    validation: null
    test: null
    holdout: null
    order: null
    classes: null
    table:
      columns: {}
      raw_shape: null
    vocab: null
    vocab_size: null
    text:
      unknown: <unk>
      start: null
      end: <eos>
      lowercase: false
      tokenize: false
    csv:
      column: null
      header: true
      delimiter: null
      quoted: null
      names: null
      missing: []
      decimal: null
      dates: null
    prepare: null
    inputs: null
    exclude:
    - dear
    id: null
    weight: null
    label: price
    features: null
    task: auto
    cache_gib: null
  transform:
    color: auto
    resize: null
  model:
    folder: null
    files: {}
  train:
    script: /project/script/train.py
    args:
      steps: '6'
  snapshots:
    keep: 3
  recovery:
    restarts: 3
    startup_seconds: 300.0
    stall_seconds: 300.0
    allow_changed_code: false
  gate: null
  mlflow: null
  schedule:
    cron: null
    assets: []
    target: local
    workers: 2
    store: null
    warm_start: false
  requirements: []
target:
  name: local
  kind: local
  gpus: false
  spark: {}
  emr: null
code: code/6e87df962138c1ac84e02f7d5feb706fc823dfbe73c694127c55a40003e81681.zip
files: {}
encoders: {}
inputs:
  data.train:
  - uri: s3://released-script/inputs/train.parquet
    size: 12536
    version: '"4d403a5b66f3723101115e11ee587c2a"'
inputs_digest: c63a7f6240e6bcd62cdc6c9813f53eb0be13091ec74de2805b2fd7b5147c8ff4
data_code: null
fingerprint: 0b19caf15736e5edaa85ae1af015e03c
resumes: null
