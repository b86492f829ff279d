# What a host needs to compile a .cu file that links `target`.
function(attnpos_prepare_cuda target)
  # Eigen then stays on the host, where attnpos uses it, and keeps its SIMD there.
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_COMPILE_OPTIONS $<$<COMPILE_LANGUAGE:CUDA>:-DEIGEN_NO_CUDA>)
  # CUDA files inherit C++20 from attnpos::attnpos, but CMake before 3.25.2 does not know nvcc's flag for it.
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
  endif()
endfunction()
