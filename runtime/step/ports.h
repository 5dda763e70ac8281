/* A step's inputs and outputs. */
#pragma once

#include "runtime/step/step.h"

void ports_declare(reel_step *step); /* from the compiled half; under error_guard */
bool ports_allocate(reel_step *step);
void ports_release(reel_step *step);

port *port_named(const port_table *ports, const char *name); /* NULL if there is none */
size_t port_capacity(const port *which);                     /* bytes, at the dims' bounds */
reel_tensor_info port_info(const port *which, const int64_t *dims);
