find_package(hwy REQUIRED)

tfkiln_test(cpu tfkiln_cpu hwy::hwy)
