"""What takes a function of tensors and gives another."""
