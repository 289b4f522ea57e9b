"""Fine-tuning of all layers. Importing `conversion`, `torch_model` or `trainer` imports PyTorch."""
