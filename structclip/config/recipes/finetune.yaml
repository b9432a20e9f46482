# A plain contrastive fine-tune: the baseline to beat.
kee: {weight: 0}
grounding: {enabled: false}
batch: {negatives: 0, positives: 0}
