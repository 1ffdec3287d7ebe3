# Training defenses and preprocessing defenses on CIFAR-10, under the same attacks. The models are
# small and briefly trained, to finish on a laptop: their order says more than their level.
# CIFAR-10 is downloaded on first use; to use your own copy: --set data.root=FOLDER
name: defenses-cifar10
data: {use: cifar10, samples: 250}
models:
  plain: {use: cnn, train: {epochs: 4, flip: true}}
  ecoc: {use: ecoc, bits: 16, width: 0.5, train: {epochs: 2, flip: true}}
  pgd-trained:
    use: cnn
    train: {epochs: 3, flip: true, adversarial: {method: pgd, eps: 4/255, steps: 3}}
  jpeg: {from: plain, defenses: [{use: jpeg, quality: 75}]}
  four-bits: {from: plain, defenses: [{use: bit-depth, bits: 4}]}
  blur: {from: plain, defenses: [{use: gaussian-blur, sigma: 0.6}]}
  resize-pad: {from: plain, defenses: [{use: resize-pad, smallest: 0.9}]}
threats:
  linf: {norm: linf, eps: [2/255, 4/255]}
attacks:
  fgsm: {use: fgsm}
  pgd: {use: pgd, steps: 20}
  strongest: {use: strongest}
analyses:
  transfer: {attacks: [strongest]}
reports: [latex, markdown]
