# For resuming run directories of format version 1.

# Settings that the format lacks, with the values that reproduce its training.
added:
  prepare: {jpeg_quality: null, custom_negatives: []}
  batch: {spread_captions: false}
  grounding: {enabled: false}
  lora: {image_rank: 0, text_rank: 0}
  loss: {sigmoid: false, custom: null}
  train: {min_held_out: 2, selection: trained, lock_text: false, lock_kee: false, average_steps: 1, max_gradient_norm: null}

# The recipes as they were released with that format. Never edit these.
default:
  clip: openai
  prepare: {rewrites_per_kind: 2, random_swaps: false, images_per_shard: 256, seed: 0}
  kee: {weight: 0.2, layers: 2, width: 256, triple: translation, max_triples: 12, output: from_zero, words: google-bert/bert-base-uncased}
  batch:
    images: 96
    captions: 1
    negatives: 3
    positives: 1
    kinds: {swap_relation: 2.0, swap_attribute: 6.0, swap_object: 4.0, move_attribute: 3.0, replace_attribute: 1.0,
      replace_relation: 1.0, replace_object: 1.0, add_attribute: 1.0, add_object: 1.0, own: 4.0}
  loss: {margin: 0.03, hinge_weight: 40.0, contrast_negatives: false}
  train: {epochs: null, max_steps: null, learning_rate: 4.0e-05, kee_learning_rate: 0.0003, weight_decay: 0.1, warmup: 0.05,
    lock_image: true, average: 0.6, held_out: 0.05, validations: 4, seed: 0}
recipes:
  demo:
    batch:
      images: 8
      captions: 5
      negatives: 2
      positives: 0
      kinds: {swap_relation: 1.0, swap_attribute: 1.0}
    loss: {margin: 0.02, hinge_weight: 20.0, contrast_negatives: true}
    train: {epochs: 1, learning_rate: 2.0e-05, warmup: 0.1, lock_image: false, average: 1.0, held_out: 0.1, validations: 2}
  export:
    kee: {weight: 0.0}
  finetune:
    kee: {weight: 0.0}
    batch: {negatives: 0, positives: 0}
  negclip:
    prepare: {random_swaps: true}
    kee: {weight: 0.0}
    batch:
      negatives: 1
      positives: 0
      kinds: {swap_random: 1.0, own: 1.0}
    loss: {hinge_weight: 0.0, contrast_negatives: true}
  paper:
    kee: {layers: 6, width: 768, max_triples: 6, output: normalised}
    batch:
      images: 64
      negatives: 1
      positives: 0
      kinds: {swap_relation: 1.0, swap_attribute: 1.0, own: 1.0}
    loss: {margin: 0.1, hinge_weight: 5.0}
    train: {epochs: 10, learning_rate: 5.0e-06, kee_learning_rate: 5.0e-06, lock_image: false, average: 1.0}
  paper-large:
    clip: ViT-L-14-quickgelu:openai
    kee: {layers: 6, width: 768, max_triples: 6, output: normalised}
    batch:
      images: 64
      negatives: 1
      positives: 0
      kinds: {swap_relation: 1.0, swap_attribute: 1.0, own: 1.0}
    loss: {margin: 0.1, hinge_weight: 5.0}
    train: {epochs: 10, learning_rate: 5.0e-06, kee_learning_rate: 5.0e-06, lock_image: false, average: 1.0}

