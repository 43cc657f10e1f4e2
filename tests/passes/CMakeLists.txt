tfkiln_test(passes tfkiln_passes tfkiln_plan)
