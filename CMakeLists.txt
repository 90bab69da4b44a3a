cmake_minimum_required(VERSION 3.18)
project(maskwright LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# NOMINSIZE: nanobind would optimise for size, and the per-byte loops need speed.
nanobind_add_module(_core NOMINSIZE src/maskwright/guided/core/module.cpp)
target_compile_features(_core PRIVATE cxx_std_20)
install(TARGETS _core LIBRARY DESTINATION maskwright/guided/core COMPONENT guide)

nanobind_add_module(_kernels NOMINSIZE src/maskwright/engine/cpu/module.cpp)
target_compile_features(_kernels PRIVATE cxx_std_20)
target_compile_options(_kernels PRIVATE -ffp-contract=fast -fopenmp-simd -Wno-psabi)
# With GCC the kernels run on the libgomp that torch has loaded. Any other runtime's threads would fight torch's.
find_package(OpenMP)
if(OpenMP_CXX_FOUND AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_link_libraries(_kernels PRIVATE OpenMP::OpenMP_CXX)
endif()
install(TARGETS _kernels LIBRARY DESTINATION maskwright/engine/cpu)
