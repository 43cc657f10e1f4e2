tfkiln_layer(ir tfkiln_base)
# These loops fold weights, and are worth vectorising.
set_source_files_properties(eight_bit.cpp evaluate_map.cpp evaluate_compute.cpp PROPERTIES COMPILE_OPTIONS -O3)
