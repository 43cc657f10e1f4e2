"""The accuracy of reduced precisions with pretrained weights, on real photographs and sentences."""
