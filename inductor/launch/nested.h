/* Makes a graph part of a site: it is compiled as a program of its own, whose arguments and outputs
 * lie in the site's buffers. */
#pragma once

#include "inductor/launch/provider.h"

/* Where an argument or an output lies: `shift` elements further on than `at`. */
typedef struct {
    view at;
    size shift;
    bool settled; /* nothing writes it during the loop; such arguments come last */
} binding;

/* Appends the launches of `body`, which must have been through the passes of rewrite/. With
 * `repeat`, which gives all of a loop but its launches, it appends that loop instead, and the
 * shifts may depend on its dim. */
void site_nest(site *at, const graph *body, const binding *arguments, int argument_count,
               const binding *outputs, const launch_loop *repeat);
