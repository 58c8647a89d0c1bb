"""The node, the load and the measurements of `./dev bench coordinator`."""
