find_package(nlohmann_json REQUIRED)

tfkiln_layer(quantize tfkiln_runtime nlohmann_json::nlohmann_json)
# These loops pass over every weight and activation, and are worth vectorising.
set_source_files_properties(weights.cpp statistics.cpp deviation.cpp PROPERTIES COMPILE_OPTIONS -O3)
