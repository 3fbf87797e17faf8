models:
  goal-dinov2:
    family: goal
    source: facebook/dinov2-small
    device: cpu
    quantize: nf4
    quantize_min_weights: 100000
