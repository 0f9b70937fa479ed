"""PyTorch's cuDNN flags. They choose among its convolutions, and each backend here has one."""

allow_tf32 = False
benchmark = False
deterministic = False
enabled = True
