find_package(dnnl REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

tfkiln_layer(cpu tfkiln_passes tfkiln_plan)
target_link_libraries(tfkiln_cpu PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
# Kernels copy elements as unsigned integers of the same size, and use scratch memory for many types.
target_compile_options(tfkiln_cpu PRIVATE -fno-math-errno -fno-strict-aliasing)
