# For the drawn scenes of `make demo`: a few minutes of two cores.
batch:
  images: 32
  negatives: 2
  positives: 0
  kinds: {swap_relation: 1, swap_attribute: 1}
loss: {margin: 0.02, hinge_weight: 10}
train:
  max_steps: 40
  learning_rate: 2.0e-5
  warmup: 0.1
  average_steps: 1
  held_out: 0.1
  validations: 2
