# Only NVIDIA's headers are needed to build; the libraries are loaded at run time.
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  file(GLOB packages ${prefix}/lib/python3*/site-packages/nvidia/*/include)
  list(APPEND nvidia_packages ${packages})
endforeach()
find_path(CUDA_INCLUDE_DIR nvrtc.h HINTS ${nvidia_packages} PATHS /usr/local/cuda/include REQUIRED)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${nvidia_packages} ${CUDA_INCLUDE_DIR} REQUIRED)

# The kernel templates, as the rows of a table of names and contents.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel FILENAME name)
  file(READ ${kernel} content)
  string(APPEND rows "{\"${name}\", R\"tfkiln(${content})tfkiln\"},\n")
endforeach()
file(CONFIGURE OUTPUT kernel_headers.inc CONTENT "@rows@" @ONLY)

tfkiln_layer(cuda tfkiln_cpu tfkiln_passes tfkiln_plan ${CMAKE_DL_LIBS})
target_include_directories(tfkiln_cuda SYSTEM PUBLIC ${CUDA_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_include_directories(tfkiln_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# This code only plans; the time is spent in the kernels.
target_compile_options(tfkiln_cuda PRIVATE -O1)
