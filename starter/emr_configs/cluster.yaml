# The target `cluster`. Check it with: trainshed doctor --target cluster --store s3://BUCKET/trainshed
extends: gpu
emr:
  instance_types: [g5.2xlarge, g6.2xlarge]
  subnets: [] # those that the account template has tagged
  limits: {lifetime_hours: 2}
