# Structure-CLIP as published (arXiv 2305.06152), with the authors' hyperparameters.
kee: {weight: 0.2, layers: 6, width: 768, triple: translation, max_triples: 6, output: normalised}
grounding: {enabled: false}
batch:
  images: 64
  captions: 1
  negatives: 1
  positives: 0
  kinds: {swap_relation: 1, swap_attribute: 1, own: 1}
loss: {margin: 0.1, hinge_weight: 5, contrast_negatives: false}
train:
  epochs: 10
  learning_rate: 5.0e-6
  kee_learning_rate: 5.0e-6
  weight_decay: 0.1
  lock_image: false
  average: 1
runtime: {chunk_images: 64}
