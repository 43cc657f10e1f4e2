find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)
find_package(dlpack REQUIRED)

set(TFKILN_PYTHON_DIR lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages
    CACHE STRING "Where the Python package is installed, relative to the prefix")
set(package ${PROJECT_BINARY_DIR}/python/tfkiln)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(tfkiln_python NB_DOMAIN tfkiln NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(tfkiln_python PRIVATE tfkiln tfkiln_base dlpack::dlpack)
target_link_options(tfkiln_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tfkiln_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

# Links to the Python sources make the build folder's package importable.
file(MAKE_DIRECTORY ${package})
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tfkiln tfkiln/*.py tfkiln/*.pyi
     tfkiln/py.typed)
foreach(script IN LISTS scripts)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tfkiln/${script} ${package}/${script} SYMBOLIC)
endforeach()
