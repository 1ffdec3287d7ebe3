name: foolbox
data: {use: bars, samples: 100}
models:
  templates: {use: nearest-mean}
  thresholded: {from: templates, defenses: [{use: foolbox.threshold}]}
  guarded: {from: templates, reject: {detector: greyness, threshold: 0.45}}
threats:
  linf: {norm: linf, eps: [0.05, 0.2]}
  l2: {norm: l2, eps: [0.5, 1.5]}
attacks:
  pgd: {use: foolbox.pgd, steps: 10}
  ddn: {use: foolbox.ddn, steps: 50}
certificates: [lipschitz]
analyses:
  margins: {}
  susceptibility: {measures: [manhattan], top_k: 2}
reports: [headline-json]
