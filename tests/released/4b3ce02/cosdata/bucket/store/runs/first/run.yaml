format: 1
number: 1
created: '2026-12-30T06:12:51+00:00'
workers: 2
recipe:
  name: solver
  description: ''
  seed: 7
  data:
    format: auto
    encoding: null
    train:
    - s3://released-cosdata/inputs/rows.parquet
    validation:
    - s3://released-cosdata/inputs/rows.parquet
    test:
    - s3://released-cosdata/inputs/rows.parquet
    holdout: null
    order: source
    classes: 4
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
      data:
        type: blob_image
        shape:
        - 8
        - 8
        - 1
        pixels: raw
        resize: false
    exclude: null
    id: null
    weight: null
    label:
      label:
        type: blob
        shape: []
        below: 4
        skipped: []
        is_class: true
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
    builder: caffe
    args:
      solver: 'net: "net.prototxt"

        base_lr: 0.05 lr_policy: "inv" gamma: 0.1 power: 0.75 momentum: 0.9 weight_decay:
        0.0005

        max_iter: 6 display: 1 snapshot: 3 snapshot_prefix: "caffe" random_seed: 7
        test_iter: 1 test_interval: 3

        '
      nets:
        net.prototxt: "layer { name: \"data\" type: \"CoSData\" top: \"data\" top:\
          \ \"label\" cos_data_param {\n  source: \"s3://released-cosdata/inputs/rows.parquet\"\
          \ batch_size: 4\n  top { name: \"data\" type: RAW_IMAGE channels: 1 height:\
          \ 8 width: 8 transform_param { scale: 0.00390625 } }\n  top { name: \"label\"\
          \ type: INT sample_num_axes: 0 } } }\nlayer { name: \"conv\" type: \"Convolution\"\
          \ bottom: \"data\" top: \"conv\"\n  convolution_param { num_output: 2 kernel_size:\
          \ 3 stride: 2 weight_filler { type: \"xavier\" } } }\nlayer { name: \"score\"\
          \ type: \"InnerProduct\" bottom: \"conv\" top: \"score\"\n  inner_product_param\
          \ { num_output: 4 weight_filler { type: \"xavier\" } } }\nlayer { name:\
          \ \"loss\" type: \"SoftmaxWithLoss\" bottom: \"score\" bottom: \"label\"\
          \ top: \"loss\" }\n"
      test_net: 0
    folder: null
    files: {}
    from_logits: null
  train:
    steps: 6
    epochs: null
    batch_size: 8
    worker_batch_size: 4
    scoring_batch_size: 4
    sequence_length: 20
    accumulate: 1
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
    validation_batches: 1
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
    every_steps: 3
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
  - uri: s3://released-cosdata/inputs/rows.parquet
    size: 2082
    version: '"8a0b1f7b93ca6fef9a4e4291d67f214f"'
  data.validation:
  - uri: s3://released-cosdata/inputs/rows.parquet
    size: 2082
    version: '"8a0b1f7b93ca6fef9a4e4291d67f214f"'
  data.test:
  - uri: s3://released-cosdata/inputs/rows.parquet
    size: 2082
    version: '"8a0b1f7b93ca6fef9a4e4291d67f214f"'
inputs_digest: bad9aafc886e2b076a9d49ad83c73397362de9668d549aadd97e964126ed33c2
data_code: null
fingerprint: e27235ac339395c59900469ab3771b30
resumes: null
