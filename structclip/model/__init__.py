"""The network: CLIP with KEE, and the similarity of its image and text features."""
