tfkiln_layer(cuda tfkiln_plan)
