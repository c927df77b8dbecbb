# @mark, for @platform. It defines the targets @name::static and @name::shared.
if(NOT TARGET @name::static)
  find_package(Threads REQUIRED)

  add_library(@name::static STATIC IMPORTED GLOBAL)
  set_target_properties(@name::static PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/@static"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}"
    INTERFACE_LINK_LIBRARIES "${CMAKE_THREAD_LIBS_INIT}")

  add_library(@name::shared SHARED IMPORTED GLOBAL)
  set_target_properties(@name::shared PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/@shared"
    IMPORTED_IMPLIB "${CMAKE_CURRENT_LIST_DIR}/@name.lib" # on Windows
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")
endif()
