# The first model that is not skipped is the default. docs/configuration.md lists every key.
models:
  robometer-4b:
    family: robometer
    source: OpenRAL/rskill-robometer-4b-nf4
    device: cuda
    optional: true  # skipped where there is no GPU
  goal-dinov2:
    family: goal
    source: facebook/dinov2-small
    quantize: nf4
    quantize_min_weights: 100000
