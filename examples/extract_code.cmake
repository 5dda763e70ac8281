# Writes the C code blocks of the Markdown file PAGE, in order, to OUTPUT.
file(READ ${PAGE} rest)
set(code "")
while(rest MATCHES "```c\n([^`]*)```(.*)")
    string(APPEND code "${CMAKE_MATCH_1}")
    set(rest "${CMAKE_MATCH_2}")
endwhile()
file(WRITE ${OUTPUT} "${code}")
