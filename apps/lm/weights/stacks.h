/* A model stacks its experts' matrices into parameters of three axes, and `transformers` stores
 * them one by one. */
#pragma once

#include "apps/common/pool.h"

typedef LIST(reel_tensor_info) tensor_list;

/* The tensors that such a file has for a parameter, in the order of its values: the parameter
 * itself, unless it is a stack. */
tensor_list stack_parts(pool *memory, reel_tensor_info parameter);
