find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

tfkiln_layer(ir tfkiln_base)
target_include_directories(tfkiln_ir SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# These loops fold weights, and are worth vectorising.
set_source_files_properties(constant.cpp eight_bit.cpp evaluate_map.cpp evaluate_compute.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)
