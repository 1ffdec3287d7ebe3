# Pan et al.'s experiment on CIFAR-10 with a small AlexNet: which classes does FGSM land in?
# The data is downloaded on first use; to use your own copy: --set data.root=FOLDER
name: susceptibility-cifar10-alexnet
data: {use: cifar10}
models:
  alexnet: {use: alexnet}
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
