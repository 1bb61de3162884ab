# find_package(vkattn) gives the target vkattn::vkattn. The folder may be moved as a whole.
if(NOT TARGET vkattn::vkattn)
  get_filename_component(_vkattn_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(vkattn::vkattn SHARED IMPORTED)
  set_target_properties(vkattn::vkattn PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_vkattn_prefix}/include")
  if(WIN32)
    set_target_properties(vkattn::vkattn PROPERTIES
      IMPORTED_LOCATION "${_vkattn_prefix}/bin/vkattn.dll"
      IMPORTED_IMPLIB "${_vkattn_prefix}/lib/vkattn.lib")
  else()
    set_target_properties(vkattn::vkattn PROPERTIES
      IMPORTED_LOCATION "${_vkattn_prefix}/lib/libvkattn.so"
      IMPORTED_SONAME libvkattn.so)
  endif()
  unset(_vkattn_prefix)
endif()
