# @mark. Give this folder to add_subdirectory(), or build it alone for the example.
cmake_minimum_required(VERSION 3.13)
project(exported_models C)

file(GLOB configs CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*-config.cmake")
foreach(config IN LISTS configs)
  include("${config}")
  string(REGEX REPLACE "^.*/(.*)-config.cmake$" "\\1" name "${config}")
  if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    add_executable(${name}_example ${name}_example.c)
    target_link_libraries(${name}_example PRIVATE ${name}::static)
  endif()
endforeach()
