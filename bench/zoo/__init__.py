"""Real architectures, exported from PyTorch and trained on both sides. See compare_zoo.py."""
