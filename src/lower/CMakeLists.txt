tfkiln_layer(lower tfkiln_ir tfkiln_tf)
# These lowerings only call the builder: more optimisation would buy nothing but compile time.
file(GLOB lowerings CONFIGURE_DEPENDS ops/*.cpp)
set_source_files_properties(${lowerings} PROPERTIES COMPILE_OPTIONS -O1)
