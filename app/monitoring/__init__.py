"""How a model fares in use: drift of its inputs, and accuracy from feedback."""
