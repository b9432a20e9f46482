clip: local-dir:clip
kee: {weight: 0.2, layers: 1, width: 64, triple: translation, max_triples: 12, output: from_zero, words: words}
batch: {images: 2, captions: 5, negatives: 1, positives: 1}
train: {epochs: 1, learning_rate: 0.001, kee_learning_rate: 0.01, lock_image: true, held_out: 0.05, validations: 2}
runtime: {precision: fp32}
