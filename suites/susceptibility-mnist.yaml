# Pan et al.'s experiment on MNIST: which classes does FGSM land in?
# The data is downloaded on first use; to use your own copy: --set data.root=FOLDER
name: susceptibility-mnist
data: {use: mnist}
models:
  mlp: {use: mlp, train: {epochs: 5}}
  mlp-rce: {use: mlp, train: {epochs: 5, loss: reverse-cross-entropy}}
threats:
  linf: {norm: linf, eps: {from: 0.01, to: 0.2, step: 0.01}}
attacks:
  fgsm: {use: fgsm}
analyses:
  susceptibility:
    measures:
      - tsne
      - euclidean
      - euclidean-cosine
      - hopping
      - {use: hopping, layer: last-hidden}
      - boundary
    top_k: [4, 1, 2, 3]
