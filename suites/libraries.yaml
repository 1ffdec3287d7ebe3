# ART's, torchattacks' and the native attacks side by side on MNIST. Needs the torchattacks extra.
# MNIST is downloaded on first use; to use your own copy: --set data.root=FOLDER
name: libraries
data: {use: mnist, samples: 500}
models:
  cnn: {use: cnn, train: {epochs: 2}}
  mlp: {use: mlp, train: {epochs: 3}}
threats:
  linf: {norm: linf, eps: [0.03, 0.06, 0.1]}
  l2: {norm: l2, eps: [0.5, 1, 2]}
attacks:
  art-fgsm: {use: art.fgsm}
  torchattacks-fgsm: {use: torchattacks.fgsm}
  fgsm: {use: fgsm}
  art-pgd: {use: art.pgd, max_iter: 40}
  torchattacks-pgd: {use: torchattacks.pgd, steps: 40}
  pgd: {use: pgd, steps: 40}
  art-cw: {use: art.cw}
  torchattacks-cw: {use: torchattacks.cw, c: 10, steps: 200, lr: 0.1}
