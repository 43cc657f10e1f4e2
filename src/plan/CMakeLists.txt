tfkiln_layer(plan tfkiln_base)
