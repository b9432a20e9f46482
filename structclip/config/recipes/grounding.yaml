# Trains only the grounding head. CLIP's embeddings stay as they are.
kee: {weight: 0}
batch: {negatives: 0, positives: 0}
train: {lock_text: true, lock_kee: true, max_steps: 220, held_out: 0.025, validations: 1}
