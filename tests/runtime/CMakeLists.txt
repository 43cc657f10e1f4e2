tfkiln_test(runtime tfkiln_runtime)
