"""From users' files to rows of features, labels and ids."""
