# A script: writes OUTPUT, a C file that holds each of FILES as an entry of core/embedded.h.

set(arrays "")
set(entries "")
foreach(path IN LISTS FILES)
    get_filename_component(name ${path} NAME)
    string(MAKE_C_IDENTIFIER ${name} identifier)
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    string(REPLACE "\\x0a" "\\n\"\n\"" bytes "${bytes}")
    string(APPEND arrays "static const char ${identifier}[] =\n\"${bytes}\";\n")
    string(APPEND entries "    {\"${name}\", ${identifier}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"core/embedded.h\"\n${arrays}"
     "const embedded_file embedded_files[] = {\n${entries}    {NULL, NULL},\n};\n")
