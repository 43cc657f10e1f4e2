tfkiln_test(ir tfkiln_ir)
