"""A trained model over batches: predictions, embeddings, samples, outlier scores and ONNX."""
