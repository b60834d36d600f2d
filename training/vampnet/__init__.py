"""The objective and the training of the VAMPNet."""
