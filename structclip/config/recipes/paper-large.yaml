# The paper's Large model.
base: paper
clip: ViT-L-14-quickgelu:openai
runtime: {checkpoint_activations: true, chunk_images: 32}
