add_library(import_fixture STATIC fixture.c)
target_link_libraries(import_fixture PUBLIC tests_formats)
target_link_libraries(tests_import INTERFACE import_fixture)

# Python cannot load a library that was built with a sanitizer.
if(NOT REEL_SANITIZE)
    reel_add_python_test(import/operators operators.py)
    reel_add_python_test(import/models models.py)
    reel_add_python_test(import/zoo_plans zoo_plans.py)
endif()
