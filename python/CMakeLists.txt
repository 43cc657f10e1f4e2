find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)
find_package(dlpack REQUIRED)

set(site_packages lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages)
set(package ${PROJECT_BINARY_DIR}/${site_packages}/tfkiln)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(tfkiln_python NB_DOMAIN tfkiln NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(tfkiln_python PRIVATE tfkiln tfkiln_base dlpack::dlpack)
target_link_options(tfkiln_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tfkiln_python PROPERTIES OUTPUT_NAME _native)
tfkiln_ship(tfkiln_python ${site_packages}/tfkiln)
install(DIRECTORY tfkiln DESTINATION ${site_packages} PATTERN __pycache__ EXCLUDE)

# Links make the package importable from build/python, with the Python sources as they are edited.
file(MAKE_DIRECTORY ${package})
file(REMOVE_RECURSE ${CMAKE_CURRENT_BINARY_DIR}/tfkiln)
file(CREATE_LINK ${package} ${CMAKE_CURRENT_BINARY_DIR}/tfkiln SYMBOLIC)
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tfkiln tfkiln/*.py tfkiln/*.pyi
     tfkiln/py.typed)
foreach(script IN LISTS scripts)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tfkiln/${script} ${package}/${script} SYMBOLIC)
endforeach()
