clip: local-dir:clip
kee: {layers: 1, width: 64, words: words}
batch: {images: 4, captions: 2}
train: {epochs: 1, learning_rate: 0.001, kee_learning_rate: 0.01, validations: 2, selection: trained}
runtime: {precision: fp32, language_model: null}
