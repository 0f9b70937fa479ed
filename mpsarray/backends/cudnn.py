"""PyTorch's cuDNN flags. They can be set and read, and change nothing."""

allow_tf32 = False
benchmark = False
deterministic = False
enabled = True
