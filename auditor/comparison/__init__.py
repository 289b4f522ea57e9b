"""Several models on the same images, one question a file."""
