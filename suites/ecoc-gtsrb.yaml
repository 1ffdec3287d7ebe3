# Zhang et al., "Challenging the Adversarial Robustness of DNNs Based on Error-Correcting Output
# Codes", on GTSRB, with narrow models: its Tables 1 to 4 and Figures 2 to 4. See docs/papers.md.
# The data is downloaded on first use; to use your own copy: --set data.root=FOLDER
#
# For the paper's full size and sweeps, which are meant for a GPU:
#   --set data.samples=300
#   --set models.ecoc.backbone=vgg16 --set models.ecoc.width=1 --set models.ecoc.train.epochs=30
#   --set models.softmax.backbone=vgg16 --set models.softmax.width=1
#   --set models.softmax.train.epochs=60
#   --set 'attacks.cw.grid=[{rounds: [1, 5, 10], steps: [100, 200, 500, 1000, 2000]}]'
#   --set 'attacks.bit.grid=[{rounds: [1, 5, 10], steps: [100, 200, 500, 1000, 2000]}]'
#   --set attacks.cw-confident.rounds=10 --set attacks.cw-confident.steps=2000
#   --set attacks.bit-confident.rounds=10 --set attacks.bit-confident.steps=2000
name: ecoc-gtsrb
data: {use: gtsrb, classes: {largest: 32}, samples: 100}
models:
  # `ecoc` trains twice, as a classifier and then as an ensemble, so its control gets both counts.
  ecoc:
    use: ecoc
    bits: 32
    standardize: true
    dropout: 0.1
    warp: 0.15
    train: {epochs: 12, batch_size: 64, weight_decay: 0.05}
  softmax:
    use: ecoc-softmax
    standardize: true
    dropout: 0.1
    warp: 0.15
    train: {epochs: 24, batch_size: 64, weight_decay: 0.05}
threats:
  targeted: {norm: l2, eps: [0.25, 0.5, 1, 2], target: random}
attacks:
  # step_decay: 1 is the paper's constant step. λ starts high enough for a single round to count.
  cw: &sweep
    use: cw
    initial_weight: 1
    step_size: 0.005
    step_decay: 1
    grid: [{rounds: [1, 5], steps: 100}, {rounds: 5, steps: 200}]
  bit: {<<: *sweep, use: ecoc-bit}
  # With the sweep's c = 0 these make four confidences.
  cw-confident: {<<: *sweep, rounds: 5, steps: 100, grid: {confidence: [10, 20, 28]}}
  bit-confident: {<<: *sweep, use: ecoc-bit, rounds: 5, steps: 100, grid: {confidence: [1, 2.5, 5]}}
  lots: {use: lots}
  min-l2: {use: min-l2, grid: {eight_bit: [false, true]}}
analyses:
  ecoc: {}
