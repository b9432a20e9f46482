# NegCLIP's text side: random word swaps as extra columns of InfoNCE. No KEE and no hinge.
kee: {weight: 0}
grounding: {enabled: false}
batch:
  negatives: 1
  positives: 0
  kinds: {swap_random: 1, own: 1}
loss: {hinge_weight: 0, contrast_negatives: true}
