tfkiln_layer(passes tfkiln_base tfkiln_ir)
