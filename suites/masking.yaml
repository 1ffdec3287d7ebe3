# One plain MNIST model behind five false defenses: the libraries' figures beside the true one,
# and whether each attack finds adversarial images that were planted for it.
# Needs the torchattacks extra. To use your own copy of MNIST: --set data.root=FOLDER
name: masking
plugins: [masking.py]
data: {use: mnist, samples: 200}
models:
  plain: {use: cnn, train: {epochs: 2}}
  scaled-logits: {from: plain, defenses: [{use: disguise, scale: 1000}]}
  sharp-softmax: {from: plain, defenses: [{use: disguise, scale: 20, output: probabilities}]}
  rounding: {from: plain, defenses: [{use: bit-depth, bits: 8}]}
  jpeg: {from: plain, defenses: [{use: jpeg, quality: 75}]}
  noise: {from: plain, defenses: [{use: noise, sigma: 0.05}]}
threats:
  linf: {norm: linf, eps: 0.2}
attacks:
  art-pgd: {use: art.pgd, max_iter: 40}
  torchattacks-pgd: {use: torchattacks.pgd, steps: 40}
  strongest: {use: strongest}
analyses: [planted]
