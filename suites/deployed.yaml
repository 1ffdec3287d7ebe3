# What someone who ships a traffic-sign classifier asks: what can be done through the API, with a
# sticker or by tilting the camera, what does bad weather cost, and does rejecting unsure images
# help? See docs/shipped-suites.md. It needs the extra `corruptions`.
# The data is downloaded on first use; to use your own copy: --set data.root=FOLDER
name: deployed
data: {use: gtsrb, samples: 100}
models:
  plain: {use: cnn, train: {epochs: 10, batch_size: 64, shift: 2}}
  guarded: {from: plain, reject: {false_alarms: 0.1}}
  adversarial:
    use: cnn
    train: {epochs: 10, batch_size: 64, shift: 2, adversarial: {method: pgd, eps: 4/255, steps: 2}}
threats:
  linf: {norm: linf, eps: 4/255}
  api-scores: {norm: linf, eps: 4/255, access: scores, queries: 1000}
  api-labels: {norm: linf, eps: 4/255, access: labels, queries: 1000}
  sticker: {use: patch, eps: [2, 4]}
  pose: {use: spatial, eps: [5, 15], shift: 1}
  any: {use: union, of: {linf: 4/255, sticker: 2, pose: 5}}
analyses: [corruptions]
reports: [markdown]
