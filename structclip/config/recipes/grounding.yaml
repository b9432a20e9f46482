# Trains only the grounding head and the weights of its terms. CLIP's embeddings stay as they are.
kee: {weight: 0}
batch: {negatives: 2, positives: 0}
grounding: {text_interval: 12, weight_learning_rate: 0.1}
train: {lock_text: true, lock_kee: true, max_steps: 220, held_out: 0.025, validations: 1}
