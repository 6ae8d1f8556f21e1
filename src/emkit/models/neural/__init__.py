"""The bound with a network in it: variational autoencoders and diffusion, on PyTorch."""
