# Zhang et al.'s GTSRB model at its own size: VGG-16 with a branch for each of 32 bits, 430 million
# weights. Training needs 12 GB of memory, and can be stopped and resumed. See docs/papers.md.
# The data is downloaded on first use; to use your own copy: --set data.root=FOLDER
name: ecoc-gtsrb-vgg16
data: {use: gtsrb, classes: {largest: 32}, samples: 300}
models:
  ecoc:
    use: ecoc
    bits: 32
    <<: &first-stage
      backbone: vgg16
      standardize: true
      warp: 0.1
      train: {epochs: 4, batch_size: 32, learning_rate: 0.0003, weight_decay: 0.05}
    fine_tune: {epochs: 0.25, batch_size: 32, learning_rate: 0.0002, weight_decay: 0.05}
  softmax: {use: ecoc-softmax, <<: *first-stage}
threats:
  targeted: {norm: l2, eps: [0.25, 0.5, 1, 2], target: random}
attacks:
  # step_decay: 1 is the paper's constant step. λ starts high enough for a single round to count.
  cw: &sweep {use: cw, initial_weight: 1, step_size: 0.005, step_decay: 1, rounds: 5, steps: 100}
  bit: {<<: *sweep, use: ecoc-bit}
  lots: {use: lots}
analyses:
  ecoc: {}
