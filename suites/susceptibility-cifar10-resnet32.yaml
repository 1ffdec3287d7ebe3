# Pan et al.'s experiment on CIFAR-10 with ResNet-32: which classes does FGSM land in?
# The data is downloaded on first use; to use your own copy: --set data.root=FOLDER
# As written it trains the network briefly. To load akamaster/pytorch_resnet_cifar10's instead:
#   --set models.resnet32.weights=FILE --set models.resnet32.train=null
name: susceptibility-cifar10-resnet32
data: {use: cifar10, samples: 1000, select: first}
models:
  resnet32:
    use: resnet
    depth: 32
    normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    train: {epochs: 2}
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
