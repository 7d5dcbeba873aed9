"""A sample of Fashion-MNIST; LICENSE has its terms and credit."""
