tfkiln_test(cuda tfkiln_cuda)
