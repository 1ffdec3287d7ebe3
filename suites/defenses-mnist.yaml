# Training defenses and preprocessing defenses on MNIST, under the same attacks.
# MNIST is downloaded on first use; to use your own copy: --set data.root=FOLDER
name: defenses-mnist
data: {use: mnist, samples: 250}
models:
  plain: {use: cnn, train: {epochs: 2}}
  ecoc: {use: ecoc, bits: 16, width: 0.5, train: {epochs: 2, noise: 0.3}}
  fgsm-trained: {use: cnn, train: {epochs: 3, adversarial: {method: fgsm, eps: 0.3}}}
  pgd-trained: {use: cnn, train: {epochs: 3, adversarial: {method: pgd, eps: 0.3}}}
  trades: {use: cnn, train: {epochs: 2, adversarial: {method: trades, eps: 0.3}}}
  noise: {use: cnn, train: {epochs: 2, noise: 0.3}, defenses: [{use: noise, sigma: 0.3}]}
  jpeg: {from: plain, defenses: [{use: jpeg, quality: 50}]}
  one-bit: {from: plain, defenses: [{use: bit-depth, bits: 1}]}
  median: {from: plain, defenses: [median]}
threats:
  linf: {norm: linf, eps: [0.1, 0.3]}
attacks:
  fgsm: {use: fgsm}
  pgd: {use: pgd, steps: 40}
  strongest: {use: strongest}
analyses:
  transfer: {attacks: [strongest]}
reports: [latex, markdown]
