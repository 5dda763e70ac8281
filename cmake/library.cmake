# One set of objects makes libreel.so (reel::reel), libreel.a (reel::static) and, for the tests, a
# library that hides nothing.

set(rooms core formats interpreter autograd optim import aot dist partition inductor cudagraphs device runtime)
list(TRANSFORM rooms PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM rooms APPEND /*.c)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${rooms})
if(NOT REEL_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "^device/cuda/")
endif()

file(GLOB embedded CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/inductor/prelude/* ${PROJECT_SOURCE_DIR}/inductor/*/kernels/*
     ${PROJECT_SOURCE_DIR}/core/random.h ${PROJECT_SOURCE_DIR}/runtime/inspect/explain.html)
set(embedded_source ${PROJECT_BINARY_DIR}/generated/embedded_files.c)
add_custom_command(
    OUTPUT ${embedded_source}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${embedded}" -DOUTPUT=${embedded_source}
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${embedded} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    COMMENT "Embedding the kernel templates"
    VERBATIM)

add_library(reel_objects OBJECT ${sources} ${embedded_source})
target_include_directories(reel_objects PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(reel_objects PRIVATE reel_dependencies)
set_target_properties(reel_objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

add_library(reel_shared SHARED $<TARGET_OBJECTS:reel_objects>)
target_link_libraries(reel_shared PRIVATE reel_dependencies)
target_include_directories(reel_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(reel_shared PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(reel_shared PROPERTIES
    OUTPUT_NAME reel EXPORT_NAME reel
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
add_library(reel::reel ALIAS reel_shared)

# The objects are joined into one and their inner names made local, so that none can clash with a
# name in the user's program.
set(joined ${PROJECT_BINARY_DIR}/generated/reel.o)
add_custom_command(
    OUTPUT ${joined}
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${joined} $<TARGET_OBJECTS:reel_objects>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${joined}
    DEPENDS reel_objects $<TARGET_OBJECTS:reel_objects>
    COMMENT "Joining the library's objects"
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(reel_static STATIC ${joined})
target_link_libraries(reel_static INTERFACE
    $<BUILD_INTERFACE:$<LINK_ONLY:reel_dependencies>> "$<INSTALL_INTERFACE:${private_libraries}>")
target_include_directories(reel_static INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(reel_static PROPERTIES OUTPUT_NAME reel EXPORT_NAME static LINKER_LANGUAGE C)
add_library(reel::static ALIAS reel_static)

add_library(reel_internal STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:reel_objects>)
target_link_libraries(reel_internal PUBLIC reel_dependencies)
target_include_directories(reel_internal PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

# The programs read and write the library's file formats, which are no part of its API. So they link
# that code a second time, with the little of core/ that it needs.
file(GLOB formats CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/formats/*.c)
add_library(reel_formats STATIC EXCLUDE_FROM_ALL
    ${formats} core/arena.c core/comb.c core/dtype.c core/error.c core/map.c core/text.c)
target_link_libraries(reel_formats PUBLIC PkgConfig::JANSSON m)
target_include_directories(reel_formats PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
