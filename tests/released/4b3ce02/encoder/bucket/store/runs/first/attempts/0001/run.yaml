format: 1
number: 1
created: '2026-12-30T06:09:37+00:00'
workers: 2
recipe:
  name: encoder
  description: ''
  seed: 0
  data:
    format: auto
    encoding: null
    train:
    - s3://released-encoder/inputs/train.parquet
    validation: null
    test:
    - s3://released-encoder/inputs/test.parquet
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
    inputs:
      review:
        type: text
        encoder: s3://released-encoder/inputs/tiny
      shop:
        type: id
        buckets: 11
    exclude: null
    id: null
    weight: null
    label: liked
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
encoders:
  review: encoders/f8d3f1c28de24d3771407b973ead3b63
inputs:
  data.train:
  - uri: s3://released-encoder/inputs/train.parquet
    size: 1182
    version: '"e74ed1c726f52c2887cb25a16be31aa5"'
  data.test:
  - uri: s3://released-encoder/inputs/test.parquet
    size: 1005
    version: '"b9af125fbb019dd1a8c6cb204d0f20c9"'
inputs_digest: 4dd7d0522606b700b6a39684d61fbb4774ebae1222e997fbc84cf0c78d2a883e
data_code: null
fingerprint: 3bd1f32b9444fb1fd0a6f9ec85e158fd
resumes: null
