tfkiln_test(tf tfkiln_tf)
