tfkiln_test(lower tfkiln_lower)
