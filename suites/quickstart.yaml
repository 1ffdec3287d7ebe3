# Three small models on the embedded 8×8 digits. Needs no network and no extra.
name: quickstart
data: {use: digits, samples: 250}
models:
  mlp: {use: mlp, train: {epochs: 15}}
  cnn: {use: cnn, train: {epochs: 10}}
  cnn-adversarial:
    use: cnn
    train: {epochs: 10, adversarial: {method: pgd, eps: 0.15, steps: 3}}
threats:
  linf: {norm: linf, eps: [0.05, 0.1, 0.15]}
attacks:
  art-fgsm: {use: art.fgsm}
  pgd: {use: pgd}
  strongest: {use: strongest}
certificates:
  bounds: {effort: 0}
