# The Python package's native modules. They need only the kernel's headers, so no Eigen.
cmake_minimum_required(VERSION 3.22)
project(attnpos_python LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX) # PyTorch has loaded the same runtime, so the threads are its own
set(include ${CMAKE_CURRENT_SOURCE_DIR}/../include)

function(attnpos_add_module name source)
  nanobind_add_module(${name} NOMINSIZE ${source})
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_compile_definitions(${name} PRIVATE ATTNPOS_MODULE=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_include_directories(${name} PRIVATE ${include})
  target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  install(TARGETS ${name} LIBRARY DESTINATION attnpos)
endfunction()

# Python imports the one that the processor has. The flags are those in attnpos/compiler.py.
attnpos_add_module(_cpu_plain src/cpu.cpp -O2)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  attnpos_add_module(_cpu_avx2 src/cpu.cpp -falign-loops=64 -mavx2 -mfma)
  attnpos_add_module(_cpu_avx512 src/cpu.cpp -falign-loops=64 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl)
endif()
attnpos_add_module(_cuda src/cuda.cpp -O1)
target_include_directories(_cuda BEFORE PRIVATE src/by_name)

# For compiling users' rules.
install(DIRECTORY ${include}/attnpos/kernel ${include}/attnpos/core DESTINATION attnpos/include/attnpos)
