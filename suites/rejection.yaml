# Two detectors on the embedded digits. Each looks good against `pgd`, which ignores it, and falls
# to `strongest`, which does not. Needs no network and no extra. See docs/shipped-suites.md.
name: rejection
data: {use: digits, samples: 100}
models:
  ecoc: {use: ecoc, bits: 16, width: 0.5, train: {epochs: 10}}
  ecoc-threshold: {from: ecoc, reject: {false_alarms: 0.05}}
  cnn: {use: cnn, train: {epochs: 10}}
  cnn-squeezing:
    from: cnn
    reject: {detector: {use: feature-squeezing, bits: 2, median: 1}, false_alarms: 0.05}
threats:
  linf: {norm: linf, eps: 0.25}
attacks: [pgd, orthogonal-pgd, strongest]
