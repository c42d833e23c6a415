format: 1
number: 1
created: '2026-12-30T06:08:12+00:00'
workers: 2
recipe:
  name: text
  description: ''
  seed: 0
  data:
    format: auto
    encoding: null
    train:
    - s3://released-text/inputs/train.csv
    validation: null
    test:
    - s3://released-text/inputs/test.txt
    holdout: null
    order: null
    classes: null
    table:
      columns: {}
      raw_shape: null
    vocab: null
    vocab_size: 12
    text:
      unknown: <unk>
      start: null
      end: <eos>
      lowercase: true
      tokenize: false
    csv:
      column: body
      header: true
      delimiter: null
      quoted: null
      names: null
      missing: []
      decimal: null
      dates: null
    prepare: null
    inputs: null
    exclude: null
    id: null
    weight: null
    label: null
    features: null
    task: auto
    cache_gib: null
  transform:
    color: auto
    resize: null
    mean: null
    scale: 1.0
    crop: null
    mirror: false
  model:
    builder: word_lstm
    args:
      units: 4
      depth: 1
    folder: null
    files: {}
    from_logits: null
  train:
    steps: 6
    epochs: null
    batch_size: 8
    worker_batch_size: null
    scoring_batch_size: null
    sequence_length: 5
    accumulate: 1
    optimizer:
      name: adam
      args: {}
    learning_rate: 0.01
    lr_schedule:
      kind: constant
      warmup: 0
      gamma: 0.1
      power: 1.0
      every: null
      start: null
      at: null
      horizon: null
      on_rise: null
    weight_decay: 0.0
    clip_norm: 1.0
    precision: float32
    jit: auto
    embedding_update: all
    log_every: 1
    validate_every: 3
    validation_batches: null
    patience: null
    monitor: loss
    init_from: null
    loss: null
    class_weight: null
    metrics: []
    sampled_softmax: null
    callbacks: []
  sync:
    mode: allreduce
    every: 10
    optimizer_state: local
    outer_rate: 0.7
    outer_momentum: 0.9
    compression: null
    shared_memory: true
  snapshots:
    every_steps: null
    every_minutes: 5.0
    keep: 3
  recovery:
    restarts: 3
    startup_seconds: 300.0
    stall_seconds: 300.0
    allow_changed_code: false
  features: null
  sweep: null
  gate: null
  mlflow: null
  export:
    onnx: false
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
code: null
files: {}
encoders: {}
inputs:
  data.train:
  - uri: s3://released-text/inputs/train.csv
    size: 756
    version: '"d859d5b147901b8c67a8608e6d8413cb"'
  data.test:
  - uri: s3://released-text/inputs/test.txt
    size: 95
    version: '"5390f9ed5d7863691b5c2e539d4b097a"'
inputs_digest: 5a2ee2b0e583cf2e86696451f725df339679877e861bf6fe56cf7025ded8cdd8
data_code: null
fingerprint: fa9f46f9a3a13e0611e71b151317cd83
resumes: null
