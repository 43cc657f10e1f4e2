find_package(dnnl REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

tfkiln_layer(cpu tfkiln_passes tfkiln_plan)
target_link_libraries(tfkiln_cpu PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
# Kernels copy elements as unsigned integers of the same size, and use scratch memory for many types.
target_compile_options(tfkiln_cpu PRIVATE -fno-math-errno -fno-strict-aliasing -ffp-contract=off)

# By default GCC reorders the unrolled multiply-adds until they spill, and leaves the independent chains of
# the activation functions one after another.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(simd/eight_bit.cpp simd/products.cpp simd/unpacked.cpp simd/windows.cpp
                              PROPERTIES COMPILE_OPTIONS -fno-tree-ter)
  set_source_files_properties(simd/combined.cpp simd/maps.cpp
                              PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
  # Hundreds of small loops, whose remainders are not worth compiling twice.
  set_source_files_properties(scalar_loops.cpp PROPERTIES COMPILE_OPTIONS --param=vect-epilogues-nomask=0)
endif()
