tfkiln_layer(base fmt::fmt)
