# Not `optional`, and with no second model: without a GPU, the server is never ready.
models:
  robometer-4b:
    family: robometer
    source: OpenRAL/rskill-robometer-4b-nf4
    device: cuda
    # Add `revision:`, with the commit that /models shows. Without it, each new pod takes the hub's latest weights.
