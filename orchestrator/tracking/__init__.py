"""Send results to TensorBoard, MLflow, W&B and callbacks, none of which can fail a trial."""
