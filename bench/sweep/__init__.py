"""Times each op family alone, on small and large tensors."""
