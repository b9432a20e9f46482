"""The pretrained model that training starts from: its preprocessing, tokenizer, towers and logit parameters."""
