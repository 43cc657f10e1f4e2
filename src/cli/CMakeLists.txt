find_package(CLI11 REQUIRED)
find_package(indicators REQUIRED)
find_package(nlohmann_json REQUIRED)
# libzip's own package file insists on its command-line tools.
find_library(ZIP_LIBRARY zip REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tfkiln_cli ${sources})
target_link_libraries(tfkiln_cli PRIVATE tfkiln tfkiln_base CLI11::CLI11 indicators::indicators
                      nlohmann_json::nlohmann_json ${ZIP_LIBRARY})
set_target_properties(tfkiln_cli PROPERTIES OUTPUT_NAME tfkiln)
tfkiln_ship(tfkiln_cli bin)
set_source_files_properties(main.cpp bench.cpp inspect.cpp picture.cpp progress_bar.cpp PROPERTIES COMPILE_OPTIONS -O0)
