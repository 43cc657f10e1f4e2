find_library(XXHASH_LIBRARY NAMES libxxhash.a xxhash REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

tfkiln_layer(runtime tfkiln_lower tfkiln_passes tfkiln_plan ${XXHASH_LIBRARY})
target_include_directories(tfkiln_runtime SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
