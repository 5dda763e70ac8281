/* Compiles and links only while all of version 1's interface is as it was. Never edit it. */
#include <reel/reel.h>

#pragma GCC diagnostic error "-Wincompatible-pointer-types"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and fields */
#define FUNCTION(result, name, arguments) result(*const kept_##name) arguments = name;
#define SIZE(type, bytes) _Static_assert(sizeof(type) == (bytes), #type);
#define FIELD(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #field);
#define VALUE(name, value) _Static_assert((name) == (value), #name);
/* NOLINTEND(bugprone-macro-parentheses) */

#include "interface_1.def"
