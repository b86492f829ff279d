# `package` holds what is installed; `package_source` the whole project, with its experiments.
set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME attnpos-${PROJECT_VERSION}-headers)
set(CPACK_SOURCE_PACKAGE_FILE_NAME attnpos-${PROJECT_VERSION})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_VERBATIM_VARIABLES ON)

# The source package names what it takes, so that no build folder, run or data set slips in.
set(CPACK_SOURCE_IGNORE_FILES /__pycache__)
file(GLOB top_level CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*)
foreach(path IN LISTS top_level)
  if(NOT path MATCHES "/(include|examples|tests|benchmarks|cmake|docs|CMakeLists.txt|README.md|LICENSE|pyproject.toml|\\.ci|\\.clang-[a-z]+|\\.gitignore)$")
    string(REGEX REPLACE "[][+.*?()^$|\\]" "\\\\\\0" literal "${path}")
    list(APPEND CPACK_SOURCE_IGNORE_FILES "^${literal}(/|$)")
  endif()
endforeach()
include(CPack)
