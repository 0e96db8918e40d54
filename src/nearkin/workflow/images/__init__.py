"""What a saved model of images records about its training images."""
