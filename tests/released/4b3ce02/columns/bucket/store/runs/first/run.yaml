format: 1
number: 1
created: '2026-12-30T06:08:12+00:00'
workers: 2
recipe:
  name: columns
  description: ''
  seed: 0
  data:
    format: auto
    encoding: null
    train:
    - s3://released-columns/inputs/train.csv
    validation: null
    test:
    - s3://released-columns/inputs/test.csv
    holdout: 0.2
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
    inputs:
      code:
        type: id
        buckets: 7
      note:
        type: text
      tags:
        type: sequence
      price:
        type: auto
      rooms:
        type: auto
      day:
        type: auto
      member:
        type: auto
      engine:
        type: auto
      country:
        type: auto
      point:
        type: auto
    exclude: null
    id: null
    weight: null
    label:
      dear:
        type: auto
      rent:
        type: number
      kinds:
        type: classes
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
    builder: null
    args:
      units:
      - 4
    folder: null
    files: {}
    from_logits: null
  train:
    steps: 6
    epochs: null
    batch_size: 8
    worker_batch_size: null
    scoring_batch_size: null
    sequence_length: 20
    accumulate: 1
    optimizer:
      name: adam
      args: {}
    learning_rate: 0.001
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
    clip_norm: null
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
  - uri: s3://released-columns/inputs/train.csv
    size: 6805
    version: '"d36c23d2445b5038c551fde859b41e70"'
  data.test:
  - uri: s3://released-columns/inputs/test.csv
    size: 1058
    version: '"4f2f58c6b39b5a5a2b6fa78c57084dbe"'
inputs_digest: 00a6582b5b0270b612a76253b5dda6b260b123180a3bc1a1b4ed0b3450722ffe
data_code: null
fingerprint: 06140b33cd56068627928367673d671d
resumes: null
