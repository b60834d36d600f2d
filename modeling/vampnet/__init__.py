"""The VAMPNet on vectorised persistence diagrams."""
