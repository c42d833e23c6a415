format: 1
number: 1
created: '2026-12-27T10:08:51+00:00'
workers: 2
recipe:
  name: solver
  description: ''
  seed: 7
  data:
    format: auto
    train:
    - s3://released-caffe/inputs/train
    validation:
    - s3://released-caffe/inputs/test
    test:
    - s3://released-caffe/inputs/test
    holdout: null
    order: source
    classes: any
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
    label: null
    features: null
    task: auto
    cache_gib: 8.0
  transform:
    color: auto_bgr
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
        net.prototxt: "layer { name: \"data\" type: \"Data\" top: \"data\" top: \"\
          label\" include { phase: TRAIN }\n  transform_param { scale: 0.00390625\
          \ } data_param { source: \"s3://released-caffe/inputs/train\" backend: LMDB\
          \ batch_size: 4 } }\nlayer { name: \"data\" type: \"Data\" top: \"data\"\
          \ top: \"label\" include { phase: TEST }\n  transform_param { scale: 0.00390625\
          \ } data_param { source: \"s3://released-caffe/inputs/test\" backend: LMDB\
          \ batch_size: 4 } }\nlayer { name: \"conv\" type: \"Convolution\" bottom:\
          \ \"data\" top: \"conv\"\n  convolution_param { num_output: 2 kernel_size:\
          \ 3 stride: 2 weight_filler { type: \"xavier\" } } }\nlayer { name: \"score\"\
          \ type: \"InnerProduct\" bottom: \"conv\" top: \"score\"\n  inner_product_param\
          \ { num_output: 4 weight_filler { type: \"xavier\" } } }\nlayer { name:\
          \ \"loss\" type: \"SoftmaxWithLoss\" bottom: \"score\" bottom: \"label\"\
          \ top: \"loss\" }\n"
      test_net: 0
    folder: null
    files: {}
  train:
    steps: 6
    batch_size: 8
    worker_batch_size: 4
    scoring_batch_size: 4
    sequence_length: 20
    accumulate: 1
    optimizer:
      name: sgd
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
    clip_norm: null
    precision: float32
    log_every: 1
    validate_every: 3
    validation_batches: 1
    patience: null
    init_from: null
    loss: null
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
  features: null
  sweep: null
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
code: null
files: {}
inputs:
  data.train:
  - uri: s3://released-caffe/inputs/train/data.mdb
    size: 12288
    version: '"940d7cfc40eb08a43076ccc8738dc7a5"'
  data.validation:
  - uri: s3://released-caffe/inputs/test/data.mdb
    size: 12288
    version: '"3fa75efaac97fb784ceb2c345e7b2588"'
  data.test:
  - uri: s3://released-caffe/inputs/test/data.mdb
    size: 12288
    version: '"3fa75efaac97fb784ceb2c345e7b2588"'
inputs_digest: 5c4df490394799da823276d902ba62d96053f0315212aa5ad0e514681f1a6b29
fingerprint: 3c2e38ce8eb759db4e4e3d5cf9f9d8ba
