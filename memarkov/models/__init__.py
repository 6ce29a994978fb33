"""The models. Each supplies names, a likelihood with exact derivatives, and a way to maximise it."""
