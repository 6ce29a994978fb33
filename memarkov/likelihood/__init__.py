"""The parts from which likelihoods are composed: coordinates, kernels, the forward pass, products and mixtures."""
