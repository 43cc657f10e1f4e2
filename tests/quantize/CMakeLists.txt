tfkiln_test(quantize tfkiln_engine)
