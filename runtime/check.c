/* The slow runs of REEL_CHECK. */
#include "runtime/check.h"

#include "runtime/variant.h"

#include <stdlib.h>
#include <string.h>

static unsigned check_named(const char *name, size_t length)
{
    static const struct {
        const char *name;
        unsigned flag;
    } known[] = {
        {"bounds", REEL_CHECK_BOUNDS}, {"nan", REEL_CHECK_NAN}, {"compare", REEL_CHECK_COMPARE}};
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strlen(known[i].name) == length && strncmp(known[i].name, name, length) == 0)
            return known[i].flag;
    return 0;
}

bool add_checks_from_environment(unsigned *checks, error_slot *error)
{
    const char *list = getenv("REEL_CHECK");
    for (const char *name = list; name && *(name += strspn(name, ", "));) {
        size_t length = strcspn(name, ", ");
        if (!check_named(name, length))
            return error_set(error, REEL_INVALID,
                             "REEL_CHECK has \"%.*s\"; it takes bounds, nan and compare",
                             (int)length, name);
        *checks |= check_named(name, length);
        name += length;
    }
    return true;
}

bool run_checked(variant *self, unsigned phases)
{
    return variant_run(self, phases) && context_wait(self->step->context);
}
