"""Models with latent classes: the finite, mover-stayer and nonparametric mixtures."""
